# Settings for `selvage dev --config`: what an event must pass to enter a block.
certification:
  rules:
    - expression: "!has(event.details.weight_kg) || event.details.weight_kg > 0"
      message: weight must be positive
    - expression: "event.event_type != 'delivered' || has(event.details.signed_by)"
      message: a delivery needs the name of whoever signed for it
batching:
  batch-timeout: 100ms
