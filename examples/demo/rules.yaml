# Settings for `selvage dev --config`: what an event must pass to enter a block.
certification:
  rules:
    - expression: "!has(event.details.weight_kg) || event.details.weight_kg > 0"
      message: weight must be positive
    - expression: "event.event_type != 'delivered' || has(event.void) || has(event.details.signed_by)"
      message: a delivery needs the name of whoever signed for it
    # The next three guard a shipment's life cycle: packed, departed, arrived, delivered.
    - expression: "event.event_type != 'departed' || 'packed' in entity.types"
      message: only a packed shipment can depart
    - expression: "event.event_type != 'arrived' || 'departed' in entity.types"
      message: only a shipment that has departed can arrive
    - expression: "event.event_type != 'delivered' || ('arrived' in entity.types && !('delivered' in entity.types))"
      message: a shipment is delivered once, after it has arrived
    - expression: "corrected == null || corrected.event_type == event.event_type"
      message: a correction cannot turn one step of a shipment into another
batching:
  batch-timeout: 100ms
