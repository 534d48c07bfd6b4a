# Settings for `selvage bench --workload ordering --config`: a rule that reads each event's entity.
certification:
  rules:
    - expression: event.event_type != 'shipped' || ('received' in entity.types && !('recalled' in entity.types))
      message: only a received pallet that is not recalled may be shipped
