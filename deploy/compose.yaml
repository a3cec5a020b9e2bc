name: agent-reach

services:
  gateway:
    build: ..
    init: true # reaps what MCP servers and commands leave behind
    restart: unless-stopped
    stop_grace_period: 70s
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./reach-config.yaml:/etc/agent-reach/reach-config.yaml:ro"]
    environment:
      DATABASE_URL: postgresql://reach:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/reach
      REDIS_URL: redis://redis
      AGENT_KEY: ${AGENT_KEY:?set it in deploy/.env}
      AGENT_REACH_OPERATOR_KEY: ${AGENT_REACH_OPERATOR_KEY:?set it in deploy/.env}
      AGENT_REACH_VAULT_KEY: ${AGENT_REACH_VAULT_KEY:?set it in deploy/.env}
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: reach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, reach]
      interval: 2s
      retries: 30

  redis:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]

volumes:
  database:
