//! Who may sign what: signature schemes, MSPs and channel configs.
