# Settings for `selvage bench --workload ordering --config`: a rule that reads only the event.
certification:
  rules:
    - expression: event.event_type != 'shipped' || event.details.weight > 0
      message: a shipped pallet must have a weight
