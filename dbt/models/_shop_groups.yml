groups:
  - name: ops
    owner:
      name: Operations analytics team
  - name: finance
    owner:
      name: Finance analytics team
  - name: product
    owner:
      name: Product analytics team
