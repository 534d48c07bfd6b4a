# Settings of a Jaeger for trials and tests. It receives OTLP over gRPC and HTTP, keeps the newest
# traces in memory, and serves its UI and API.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics: {level: none}
    logs: {level: warn}
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-127.0.0.1:0}
exporters:
  jaeger_storage_exporter:
    trace_storage: memory
extensions:
  jaeger_storage:
    backends:
      memory:
        memory: {max_traces: 5000}
  jaeger_query:
    storage: {traces: memory}
    # Otherwise Jaeger would send traces of its own queries to localhost:4317.
    enable_tracing: false
    http:
      endpoint: ${env:UI_ADDRESS:-127.0.0.1:16686}
    grpc:
      endpoint: 127.0.0.1:0
