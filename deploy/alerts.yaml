# Prometheus alert rules for Agent-Reach. List this file under `rule_files`.
groups:
  - name: agent-reach
    rules:
      - alert: AgentReachDown
        expr: up{job="agent-reach"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The gateway at {{ $labels.instance }} can't be scraped."
          description: It is down, or the scraper's key lacks the scope metrics:read.

      - alert: AgentReachRateLow
        expr: |
          sum(rate(agent_reach_reach_total{stage="completed"}[10m]))
            / sum(rate(agent_reach_reach_total{stage="asked"}[10m])) < 0.9
          and sum(increase(agent_reach_reach_total{stage="asked"}[10m])) >= 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of agents' calls complete."
          description: "`agent-reach stats` shows which stage and which tool lose them."

      - alert: AgentReachToolFailing
        expr: |
          sum by (tool) (rate(agent_reach_calls_total{
            code=~"timeout|backend_unavailable|circuit_open|overloaded|outcome_unknown|internal_error"
          }[5m])) / sum by (tool) (rate(agent_reach_calls_total[5m])) > 0.1
          and sum by (tool) (increase(agent_reach_calls_total[5m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.tool }} get no answer from its backend."
          description: "`agent-reach calls --tool {{ $labels.tool }}` lists them."

      - alert: AgentReachUnknownOutcome
        expr: max(agent_reach_calls_awaiting_review{status="unknown"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} writes may or may not have taken effect."
          description: Look in the backend, and settle them with `agent-reach review`.

      - alert: AgentReachApprovalWaiting
        expr: max(agent_reach_calls_awaiting_review{status="pending"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The queue of held calls has not been empty for an hour.
          description: Approve or deny them with `agent-reach review`.

      - alert: AgentReachBackendDown
        expr: min by (backend) (agent_reach_backend_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No instance of {{ $labels.backend }} takes calls."
          description: /healthz has the reason.

      - alert: AgentReachBreakerTripping
        expr: sum by (backend) (increase(agent_reach_breaker_trips_total[15m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The breakers of {{ $labels.backend }} keep opening."
          description: It fails in bursts. /v1/routing has the state of each instance.

      - alert: AgentReachFallingBack
        expr: |
          sum by (tool) (rate(agent_reach_fallbacks_total[10m]))
            / sum by (tool) (rate(agent_reach_calls_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.tool }} are passed to a substitute."
          description: Callers may not notice, but its first target is failing.

      - alert: AgentReachLedgerDown
        expr: min(agent_reach_module_up{module="ledger"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The ledger can't be written, so writes are refused.
          description: The store is locked, full or out of reach. The gateway's log has the cause.

      - alert: AgentReachModuleUnhealthy
        expr: min by (module) (agent_reach_module_up{module!="ledger"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The module {{ $labels.module }} is not healthy."
          description: /healthz and the gateway's log say more.

      - alert: AgentReachShedding
        expr: sum by (what) (increase(agent_reach_shed_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The gateway is dropping {{ $labels.what }}."
          description: Their store or receiver is down, or too slow. Calls and the ledger are not affected.
