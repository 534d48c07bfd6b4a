//! The REST API of an ordering service, and the rules that its events must pass.

use std::path::PathBuf;

use crate::{Client, Server, section};

section! {
    /// The REST API of an ordering service.
    Rest {
        /// Its listener.
        server: Server = Server::loopback(2661),
        /// A JSON file of API keys, which is read again when it changes. Without one, everybody may
        /// do everything, and the listener must be on loopback.
        api_keys_path: Option<PathBuf> = None,
        /// The sidecar of the chain's Committer, which knows whether an event was committed.
        committer: Client = Client::default(),
    }
}

section! {
    /// What an event must pass to enter a block.
    Certification {
        /// Every rule must hold. The first that does not gives the rejection its message.
        rules: Vec<Rule> = Vec::new(),
        /// The public keys, in hex, whose signatures are accepted. Empty accepts any key.
        trusted_signers: Vec<String> = Vec::new(),
        /// Whether an event must be signed by its sender.
        signature_required: bool = false,
    }
}

section! {
    /// A condition on events.
    Rule {
        /// A CEL expression over `event` and `submitter` that is true for a good event.
        expression: String = String::new(),
        /// What the sender of a bad event is told. If empty, the expression.
        message: String = String::new(),
    }
}
