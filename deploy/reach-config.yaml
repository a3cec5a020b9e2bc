# Every node runs this file. Add your backends and tools.
server: {drain_ms: 5000}
state_dir: /var/lib/agent-reach
store:
  database: env:DATABASE_URL
  redis: env:REDIS_URL
callers:
  agent: {key: "env:AGENT_KEY", scopes: ["*"]}
