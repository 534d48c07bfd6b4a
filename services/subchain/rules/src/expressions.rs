//! Compiling and evaluating CEL rules.

mod failure;
mod names;
mod steps;
mod variables;

use std::{sync::Arc, thread};

use cel::{Context, Env, IdedExpr, Value};
use selvage_config::CelRule;
use selvage_event::{Event, Signer, View, json::Json};

use self::{
    names::{DEPTH_MAX, NameCheck},
    variables::{Named, Variable},
};
use crate::{
    error::{CertificationError, Rejection, SettingError},
    facts::Facts,
};

const EXPRESSION_CHARS_MAX: usize = 4096;
/// The stack size for parsing. The library parses recursively, and a chain of operators is as deep
/// as it is long. This size fits the longest allowed expression in an unoptimised build.
const STACK_BYTES: usize = 256 << 20;
/// The parser's own nesting limit. It is slightly above [`DEPTH_MAX`], whose error is clearer.
const NESTING_MAX: u16 = DEPTH_MAX as u16 + 4;

pub(super) struct Rules {
    env: Arc<Env>,
    rules: Vec<Rule>,
    named: Named,
}

struct Rule {
    /// The syntax tree, with added calls that count its [`steps`].
    tree: IdedExpr,
    /// Whether the rule's cost can grow faster than the event's size.
    is_expensive: bool,
    /// Whether the rule needs a large stack. The calls that count steps can double its depth.
    is_deep: bool,
    expression: String,
    message: String,
}

impl Rules {
    pub(super) fn compile(config: &[CelRule]) -> Result<Self, CertificationError> {
        let mut rules =
            Self { env: Arc::new(steps::env()), rules: Vec::new(), named: Named::default() };
        for (index, CelRule { expression, message }) in config.iter().enumerate() {
            let parsed = on_own_stack(|| rules.parse(expression)).flatten();
            let mut rule = parsed.map_err(|reason| CertificationError {
                setting: format!("rules[{index}]"),
                value: format!("{expression:.200}"),
                reason,
            })?;
            rule.message = match message.trim() {
                "" => format!("failed rule: {}", expression.trim()),
                _ => message.clone(),
            };
            rules.rules.push(rule);
        }
        Ok(rules)
    }

    pub(super) fn name_entity(&self) -> bool {
        self.named.has(Variable::Entity)
    }

    /// Parses the fields of a stored event that [`Self::check`] needs. Returns `None` if the event
    /// is signed or malformed.
    pub(super) fn parse_unsigned<'a>(&self, json: &'a [u8]) -> Option<Json<'a>> {
        self.named.parse_unsigned(json)
    }

    pub(super) fn are_quick(&self) -> bool {
        !self.rules.iter().any(|rule| rule.is_expensive)
    }

    /// Evaluates the rules in order, and rejects the event with the message of the first that is
    /// not true. If a rule fails to evaluate, the cause is added to its message.
    pub(super) fn check(
        &self,
        event: &Json,
        signer: Option<&Signer>,
        facts: Facts,
    ) -> Result<(), Rejection> {
        let evaluate = || self.evaluate(event, signer, facts);
        let is_deep = self.rules.iter().any(|rule| rule.is_deep);
        is_deep.then(|| on_own_stack(evaluate).ok()).flatten().unwrap_or_else(evaluate)
    }

    fn evaluate(
        &self,
        event: &Json,
        signer: Option<&Signer>,
        facts: Facts,
    ) -> Result<(), Rejection> {
        let context = self.context(event, signer, facts);
        steps::begin();
        self.rules.iter().try_for_each(|Rule { tree, expression, message, .. }| {
            let cause = match context.resolve(tree) {
                _ if steps::are_used_up() => {
                    format!("The rules need over {} steps for this event", steps::STEPS_MAX)
                }
                Ok(Value::Bool(true)) => return Ok(()),
                Ok(Value::Bool(false)) => return Err(Rejection::False(message.clone())),
                Ok(_) => "the rule gave neither true nor false".into(),
                Err(error) => failure::describe(&error, expression, facts.entity),
            };
            Err(Rejection::Failed { message: message.clone(), cause })
        })
    }

    fn context<'a>(
        &self,
        event: &'a Json<'a>,
        signer: Option<&Signer>,
        facts: Facts<'a>,
    ) -> Context<'a, 'a> {
        let mut context = Context::with_env(Arc::clone(&self.env));
        self.named.bind(&mut context, event, signer, facts);
        context
    }

    /// Parses and checks an expression, and tries it on a sample event. The caller sets the rule's
    /// message.
    fn parse(&mut self, expression: &str) -> Result<Rule, SettingError> {
        if expression.trim().is_empty() || expression.chars().count() > EXPRESSION_CHARS_MAX {
            return Err(SettingError::Length(EXPRESSION_CHARS_MAX));
        }
        let parser = self.env.parser().max_recursion_depth(NESTING_MAX);
        let mut rule = parser.parse(expression)?;
        let mut names = NameCheck { env: &self.env, named: &mut self.named };
        names.check(&rule, &[], 0)?;
        let is_deep = names.check(&rule, &[], DEPTH_MAX / 2).is_err();
        let is_expensive = steps::instrument(&mut rule);
        steps::begin();
        let sample =
            Event::system("id", "type", "{}", Default::default()).expect("the sample is valid");
        let (sample, entity) = (sample.parse().expect("the sample is valid"), View::default());
        let result =
            self.context(&sample, None, Facts { entity: &entity, corrected: None }).resolve(&rule);
        match result {
            Ok(Value::Bool(_)) | Err(_) => Ok(Rule {
                tree: rule,
                is_expensive,
                is_deep,
                expression: expression.into(),
                message: String::new(),
            }),
            Ok(other) => Err(SettingError::NotBoolean(other.type_of().to_string())),
        }
    }
}

/// Runs `work` on a new thread that has a large stack.
fn on_own_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, SettingError> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread?.join().map_err(|_| SettingError::Panicked)
    })
}
