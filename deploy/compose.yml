# CLICKHOUSE_PASSWORD=... JUPYTER_TOKEN=... GRAFANA_PASSWORD=... docker compose -f deploy/compose.yml up
name: workbench

x-workbench: &workbench
  image: workbench
  pull_policy: never
  environment: &connection
    CLICKHOUSE_HOST: clickhouse
    CLICKHOUSE_PORT: "8123"
    CLICKHOUSE_SECURE: "false"
    CLICKHOUSE_USER: analytics
    DBT_ENV_SECRET_CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
  depends_on:
    build:
      condition: service_completed_successfully

services:
  clickhouse:
    image: clickhouse/clickhouse-server:26.3
    environment:
      CLICKHOUSE_USER: analytics
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
    ports: ["127.0.0.1:8123:8123"]
    volumes: ["clickhouse:/var/lib/clickhouse"]
    healthcheck:
      test: [CMD, wget, --spider, --quiet, "http://127.0.0.1:8123/ping"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  # The only service that builds the image. The others wait for it.
  build:
    <<: *workbench
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [dbt, build, --target, prod, --exclude-resource-type, unit_test]
    depends_on:
      clickhouse:
        condition: service_healthy

  feed:
    <<: *workbench
    command: [feed, live, BTC-USD, ETH-USD, --target, prod]
    restart: unless-stopped

  watch:
    <<: *workbench
    command: [watch, +vwap_5_minute, --every, 1m, --recent, 1h, --target, prod]
    restart: unless-stopped

  lab:
    <<: *workbench
    environment:
      <<: *connection
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:?}
    ports: ["127.0.0.1:8888:8888"]
    volumes: ["notebooks:/home/analyst/notebooks", "project:/home/analyst/dbt"]

  generate-docs:
    <<: *workbench
    command: [dbt, docs, generate, --static, --target, prod, --target-path, /site]
    volumes: ["site:/site"]

  docs:
    image: nginx:1.28-alpine
    depends_on:
      generate-docs:
        condition: service_completed_successfully
    ports: ["127.0.0.1:8080:80"]
    volumes: ["site:/site:ro", "./docs.nginx.conf:/etc/nginx/conf.d/default.conf:ro"]

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  clickhouse:
  grafana:
  notebooks:
  project:
  site:
