//! Converts the body of a submission into envelopes for the chain. Nothing is recorded here.

use std::borrow::Cow;

use axum::{
    body::Bytes,
    http::{StatusCode, request::Parts},
};
use selvage_config::P256Implementation;
use selvage_event::{
    Event, Form, Group, Invalid, RawEvent, Request, Scheme, Submitter, erasable::ErasableValue,
    json, jws,
};
use selvage_identity::Endorser;
use selvage_ordering::{Chain, ERASABLE_VALUES, LINKS, Party, Submission};
use selvage_serve::api::{self, Access, Caller, Error};

use crate::{
    bounds,
    error::{bad_header, invalid},
};

const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
/// The format level that is needed to accept a JWS, and to store the name of a signature's scheme.
const SCHEMES_LEVEL: u32 = 2;
/// The format level at which a chain accepts a JWS, the fields that link events, and erasable values.
pub(crate) const EXTENDED_EVENTS_LEVEL: u32 =
    if SCHEMES_LEVEL > LINKS { SCHEMES_LEVEL } else { LINKS };
const _: () = assert!(EXTENDED_EVENTS_LEVEL >= ERASABLE_VALUES);

/// Prepares the events of one request, using the API key and the headers that came with it.
pub(crate) struct Intake {
    chain: Chain,
    access: Access,
    /// The header `Idempotency-Key`.
    key: Option<String>,
    /// The header `X-JWS-Signature`.
    jws: Option<String>,
    /// The details that the chain makes erasable in every event.
    always_erasable: Vec<String>,
}

/// A validated event that is ready to be submitted to its chain.
pub(crate) struct Prepared {
    pub id: String,
    pub submission: Submission,
    /// Whether the event has a JWS, a link or an erasable value, and so needs [`EXTENDED_EVENTS_LEVEL`].
    pub needs_level: bool,
    /// The error to return unless the event is a retry of one that the chain already has.
    pub refusal_if_new: Option<Error>,
}

/// A validated event that has no envelope yet. The other fields are those of [`Prepared`].
pub(crate) struct Unwrapped {
    pub event: Event,
    pub values: Vec<ErasableValue>,
    pub needs_level: bool,
    pub refusal_if_new: Option<Error>,
}

impl Unwrapped {
    /// Endorses the event by itself.
    pub(crate) fn wrap(self, chain: &Chain) -> Result<Prepared, Error> {
        envelope(chain, &self.event).map(|envelope| self.into_prepared(envelope))
    }

    fn into_prepared(self, envelope: Bytes) -> Prepared {
        let Self { event, values, needs_level, refusal_if_new } = self;
        let submission = Submission::with_values(envelope, values);
        Prepared { id: event.id, submission, needs_level, refusal_if_new }
    }
}

/// How the events of a bulk request are endorsed.
#[derive(Clone, Copy)]
pub(crate) enum Signing {
    /// With the chain's key, by this code.
    With(P256Implementation),
    /// Not at all, because a dry run's envelopes never reach a block.
    DryRun,
}

/// A validated atomic group that is ready to be submitted to its chain.
pub(crate) struct PreparedGroup {
    /// The group's id. It is `None` if the request has only one event, which is stored by itself.
    pub group_id: Option<String>,
    pub event_ids: Vec<String>,
    pub submission: Submission,
}

impl Intake {
    pub(crate) fn new(chain: &Chain, head: &Parts) -> Result<Self, Error> {
        Ok(Self {
            chain: chain.clone(),
            access: Access::of(&head.extensions),
            always_erasable: chain.always_erasable(),
            key: idempotency_key(head)?,
            jws: api::header(&head.headers, jws::HEADER)?.map(Into::into),
        })
    }

    /// Returns the party whose share of the chain's queue the request uses.
    pub(crate) fn party(&self) -> Option<Party> {
        party(&self.access)
    }

    /// Prepares each event of a bulk request, or gives the reason why that event is refused.
    pub(crate) fn prepare_all(
        &self,
        body: &[u8],
        signing: Signing,
    ) -> Result<Vec<Result<Prepared, Error>>, Error> {
        let text = self.bulk_text(body)?;
        let events = selvage_event::split_bulk(&text).map_err(invalid)?;
        let prepare = |(index, text)| {
            let sent = RawEvent::parse(text).map_err(invalid)?;
            let request = sent.request_or_retry(Form::Plain, self.chain.name()).map_err(invalid)?;
            let key = self.key_at(index, &request)?;
            self.validate(request, key.as_deref())
        };
        let all: Vec<Result<_, Error>> = events.into_iter().enumerate().map(prepare).collect();
        let events = Vec::from_iter(all.iter().flatten().map(|it| &it.event));
        let mut envelopes = envelopes(&self.chain, &events, signing).into_iter().flatten();
        let mut wrap =
            |it: Unwrapped| Ok(it.into_prepared(envelopes.next().ok_or_else(no_endorser)?));
        Ok(all.into_iter().map(|it| wrap(it?)).collect())
    }

    /// Prepares the events of a bulk request as one atomic group. The first bad event refuses the
    /// whole request.
    pub(crate) fn prepare_group(&self, body: &[u8]) -> Result<PreparedGroup, Error> {
        let text = self.bulk_text(body)?;
        let admit = |(index, text)| {
            let located = |Invalid(problems)| {
                let located = problems.into_iter().map(|it| it.within(index).within("events"));
                invalid(Invalid(located.collect()))
            };
            let sent = RawEvent::parse(text).map_err(located)?;
            let mut request = sent.request(Form::Plain, self.chain.name()).map_err(located)?;
            let key = self.key_at(index, &request)?;
            self.admit(&mut request, key.as_deref())
        };
        let events = selvage_event::split_bulk(&text).map_err(invalid)?;
        let (events, values): (Vec<_>, Vec<_>) =
            events.into_iter().enumerate().map(admit).collect::<Result<_, Error>>()?;
        let values = values.concat();
        let event_ids = events.iter().map(|event| event.id.clone()).collect();
        if let [only] = &events[..] {
            let submission = Submission::with_values(envelope(&self.chain, only)?, values);
            return Ok(PreparedGroup { group_id: None, event_ids, submission });
        }
        let (group, identity) = (Group::new(events).map_err(invalid)?, self.chain.identity());
        let (keys, channel) = (self.chain.keys(), identity.channel_id());
        let (endorser, version) = keys.endorser().ok_or_else(no_endorser)?;
        let envelope = group
            .wrap_for_policy(channel, identity.namespace(), version, |tx| endorser.endorse(tx));
        let group_id = Some(group.id().into());
        Ok(PreparedGroup {
            group_id,
            event_ids,
            submission: Submission::with_values(envelope, values),
        })
    }

    /// Decodes the body of a bulk request, which may not be signed as a whole.
    fn bulk_text<'a>(&self, body: &'a [u8]) -> Result<Cow<'a, str>, Error> {
        if self.jws.is_some() {
            return Err(bad_header(jws::HEADER, "Sign each event of a bulk request by itself"));
        }
        json::decode(body).map_err(invalid)
    }

    /// Returns the id that `Idempotency-Key` gives to the event at `index` of a bulk request,
    /// unless that event has its own.
    fn key_at(&self, index: usize, request: &Request) -> Result<Option<String>, Error> {
        let key = self.key.as_ref().filter(|_| request.id().is_none());
        let key = key.map(|key| format!("{key}:{index}"));
        key.as_deref().map(check_key).transpose()?;
        Ok(key)
    }

    /// Prepares the event of a single submission.
    pub(crate) fn prepare(&self, body: &[u8], form: Form) -> Result<Prepared, Error> {
        self.validate_single(body, form)?.wrap(&self.chain)
    }

    /// Validates the event of a single submission.
    pub(crate) fn validate_single(&self, body: &[u8], form: Form) -> Result<Unwrapped, Error> {
        let (text, key) = (json::decode(body).map_err(invalid)?, self.key.as_deref());
        let sent = match &self.jws {
            Some(jws) => RawEvent::detached(body, jws).map_err(invalid)?,
            None => RawEvent::parse(&text).map_err(invalid)?,
        };
        let request = sent.request_or_retry(form, self.chain.name()).map_err(invalid)?;
        if request.id().zip(key).is_some_and(|(id, key)| id != key) {
            let message = "Input should equal the body's event_id, if both are sent";
            return Err(bad_header(IDEMPOTENCY_KEY, message));
        }
        self.validate(request, key)
    }

    /// Builds an event that is not part of a group. `key` becomes the event's id, unless the request has
    /// its own.
    fn validate(&self, mut request: Request, key: Option<&str>) -> Result<Unwrapped, Error> {
        let (event, values) = self.admit(&mut request, key)?;
        let has_values = !values.is_empty();
        let mut refusal_if_new = request.problem_if_new().map(invalid);
        if let Some(refusal) = refusal_if_new.take_if(|_| request.id().or(key).is_none()) {
            return Err(refusal);
        }
        Ok(Unwrapped {
            event,
            values,
            needs_level: request.scheme() == Some(Scheme::Jws) || request.has_links() || has_values,
            refusal_if_new,
        })
    }

    /// Checks that the chain trusts the request's signer, and builds the event to store, with its
    /// erasable values apart. Fails unless the caller may write that event.
    fn admit(
        &self,
        request: &mut Request,
        key: Option<&str>,
    ) -> Result<(Event, Vec<ErasableValue>), Error> {
        if let Some(signer) = request.signer() {
            // If the replica does not know the rules now, the leader rejects an untrusted signer.
            (self.chain.rules().map_or(Ok(()), |rules| rules.trust(signer)))
                .map_err(|why| Error::new(StatusCode::FORBIDDEN, why.to_string()))?;
            if self.chain.status().format_level >= SCHEMES_LEVEL {
                request.name_scheme();
            }
        }
        let mut event = request.admit(selvage_event::Admission {
            id: &request.id().or(key).map_or_else(|| fresh_id(&self.access), Into::into),
            time: self.chain.now(),
            submitter: submitter(self.access.caller()),
        });
        bounds::check_write(&self.access, &event)?;
        let values = match request.has_erasable() || !self.always_erasable.is_empty() {
            true => event.conceal(&self.always_erasable).map_err(invalid)?,
            false => Vec::new(),
        };
        Ok((event, values))
    }
}

/// Returns the party of a request's API key, if it has one.
pub(crate) fn party(access: &Access) -> Option<Party> {
    let caller = access.caller()?;
    Party::named(Some(caller.name.clone()), caller.organisation.clone())
}

/// Returns the name and organisation to store for the holder of a request's API key.
pub(crate) fn submitter(caller: Option<&Caller>) -> Submitter<'_> {
    Submitter {
        name: caller.map(|caller| &*caller.name),
        organisation: caller.and_then(|caller| caller.organisation.as_deref()),
    }
}

/// Calls [`envelopes`] for one event, which is too few to gain from signing in a batch.
pub(crate) fn envelope(chain: &Chain, event: &Event) -> Result<Bytes, Error> {
    let all = envelopes(chain, &[event], Signing::With(P256Implementation::Library));
    all.and_then(|mut all| all.pop()).ok_or_else(no_endorser)
}

/// Wraps each of `events` in a transaction that is endorsed with the chain's key in force. Returns
/// `None` if the chain has no endorsement key.
pub(crate) fn envelopes(chain: &Chain, events: &[&Event], signing: Signing) -> Option<Vec<Bytes>> {
    let (identity, keys) = (chain.identity(), chain.keys());
    let (channel, namespace) = (identity.channel_id(), identity.namespace());
    let (endorser, version) = keys.endorser()?;
    Some(Event::wrap_many(events, channel, namespace, version, |txs| match signing {
        Signing::With(P256Implementation::Auto) => endorser.endorse_many(txs),
        Signing::With(P256Implementation::Library) => {
            txs.iter().map(|tx| endorser.endorse(*tx)).collect()
        }
        Signing::DryRun => Endorser::None.endorse_many(txs),
    }))
}

pub(crate) fn no_endorser() -> Error {
    let message = "This chain takes no events: its identity has no endorsement key";
    Error::new(StatusCode::CONFLICT, message)
}

/// Returns a random id for an event whose sender chose none. It has the sender's first prefix for
/// ids, if any, so that the sender may use it in a retry.
pub(crate) fn fresh_id(access: &Access) -> String {
    format!("{}{:032x}", access.grants().id_prefix(), rand::random::<u128>())
}

/// Returns the validated header `Idempotency-Key`, if the request has it.
pub(crate) fn idempotency_key(head: &Parts) -> Result<Option<String>, Error> {
    api::header(&head.headers, IDEMPOTENCY_KEY)?.map(|key| Ok(check_key(key)?.into())).transpose()
}

/// Separates the submissions from `events`. It returns each event's id or refusal, and one
/// submission for each id, in the same order.
pub(crate) fn split(
    events: Vec<Result<Prepared, Error>>,
) -> (Vec<Result<String, Error>>, Vec<Submission>) {
    let mut submissions = Vec::with_capacity(events.len());
    let mut take = |event: Prepared| {
        submissions.push(event.submission);
        event.id
    };
    (events.into_iter().map(|event| event.map(&mut take)).collect(), submissions)
}

fn check_key(key: &str) -> Result<&str, Error> {
    Request::check_id(key).map(|()| key).map_err(|it| bad_header(IDEMPOTENCY_KEY, &it.message))
}
