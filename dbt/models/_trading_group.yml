groups:
  - name: trading
    owner:
      name: Trading analytics team
