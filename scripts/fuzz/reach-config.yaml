# Every section. Each address stands for the one backend that the fuzzer starts.
server: {host: 127.0.0.1, client_timeout_ms: 5000}
state_dir: .reach
store: {}
limits: {request_bytes: 1000000}
results: {}
sessions: {}
ledger: {}
records: {}
metrics: {enabled: true, interval_s: 30}
traces: {url: "http://127.0.0.1:9000"}
logs: {format: json}
jobs: {}
notify: {webhook: "http://127.0.0.1:9000/notices"}
egress: {}
vault: {}
model: {provider: openai_compatible, base_url: "http://127.0.0.1:9000/v1", default_model: m, max_retries: 0}
reach:
  intent_parser: {max_retries: 0}
search: {}
a2a: {name: Library, description: Finds and lends books., tools: ["library.*"]}
callers:
  bot:
    key: env:FUZZ_KEY
    scopes: ["*", "metrics:read", "register:library"]
issuers:
  corp: {url: "http://127.0.0.1:9000/issuer", audience: reach, scopes: ["library:*"]}
backends:
  library: {type: http, url: "http://127.0.0.1:9000"}
  bus: {type: events}
tools:
  - name: library.find
    description: |
      Look a book up by its ISBN.
      按书号查书。
    backend: library
    aliases: [查书]
    input_schema:
      type: object
      properties: {isbn: {type: string, default: "007"}, limit: {type: integer, maximum: 50}}
    request: {method: GET, path: /books}
    cache: {ttl_ms: 1000}
  - {name: library.reserve, backend: library, effect: write, request: {method: POST, path: /holds}}
  - {name: library.release, backend: library, effect: idempotent, request: {method: PUT, path: /holds}}
  - {name: library.fine, backend: library, approval: required, request: {method: POST, path: /fines}}
  - {name: library.lose, backend: library, effect: write, request: {method: POST, path: /dropped}}
  - {name: library.refuse, backend: library, effect: write, request: {method: POST, path: /refused}}
  - {name: library.announce, backend: bus, request: {event: LoanCreated}}
services:
  - {name: rooms.book, endpoint: "http://127.0.0.1:9000/rooms", method: POST, capabilities: [room, 预订]}
flows:
  - name: library.lend
    description: Reserve a copy and record the loan.
    steps:
      - id: hold
        tool: library.reserve
        arguments: {isbn: $.input.isbn}
        compensation: [{tool: library.release, arguments: {id: $.steps.hold.path}}]
      - {id: loan, tool: library.refuse, arguments: {hold: $.steps.hold.path}}
events:
  subscriptions:
    receipts: {event: "Loan*", tool: library.refuse, caller: bot}
policies:
  - {name: quick_reads, match: {action_type: read_data}, target: library.find, weight: 0.8}
rules:
  - {name: eu_data, match: {params.region: eu}, never: ["rooms.*"]}
