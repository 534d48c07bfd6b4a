//! Compiling and evaluating CEL rules.
//!
//! The CEL library has no type checker, so this module checks a rule's names when it compiles it. A
//! misspelt name would otherwise reject every event, and rejections are final.

mod failure;
mod steps;

use std::{collections::HashMap, sync::Arc, thread};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Program, Value,
    common::ast::{EntryExpr, Expr},
};
use selvage_config::CelRule;
use selvage_event::{
    Event, Scheme, Signer,
    json::{Json, Member},
};

use crate::error::{CertificationError, Rejection, SettingError};

const EXPRESSION_CHARS_MAX: usize = 4096;
/// The stack size for parsing. The library parses recursively, and a chain of operators is as deep
/// as it is long. This size fits the longest allowed expression in an unoptimised build.
const STACK_BYTES: usize = 256 << 20;
/// The parser's own nesting limit. It is slightly above [`DEPTH_MAX`], whose error is clearer.
const NESTING_MAX: u16 = DEPTH_MAX as u16 + 4;
/// The most levels in a rule's syntax tree. Evaluation is recursive too, and this many levels fit
/// on any thread's stack.
const DEPTH_MAX: usize = 32;
const SUBMITTER_FIELDS: [&str; 3] = ["name", "organisation", "signer"];

pub(super) struct Rules {
    env: Arc<Env>,
    rules: Vec<Rule>,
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
        let mut rules = Self { env: Arc::new(steps::env()), rules: Vec::new() };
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

    pub(super) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub(super) fn are_quick(&self) -> bool {
        !self.rules.iter().any(|rule| rule.is_expensive)
    }

    /// Evaluates the rules in order, and rejects the event with the message of the first that is
    /// not true. If a rule fails to evaluate, the cause is added to its message.
    pub(super) fn check(&self, event: &Json, signer: Option<&Signer>) -> Result<(), Rejection> {
        let evaluate = || self.evaluate(event, signer);
        let is_deep = self.rules.iter().any(|rule| rule.is_deep);
        is_deep.then(|| on_own_stack(evaluate).ok()).flatten().unwrap_or_else(evaluate)
    }

    fn evaluate(&self, event: &Json, signer: Option<&Signer>) -> Result<(), Rejection> {
        let context = self.context(event, signer);
        steps::begin();
        self.rules.iter().try_for_each(|Rule { tree, expression, message, .. }| {
            let cause = match context.resolve(tree) {
                _ if steps::are_used_up() => {
                    format!("The rules need over {} steps for this event", steps::STEPS_MAX)
                }
                Ok(Value::Bool(true)) => return Ok(()),
                Ok(Value::Bool(false)) => return Err(Rejection::False(message.clone())),
                Ok(_) => "the rule gave neither true nor false".into(),
                Err(error) => failure::describe(&error, expression),
            };
            Err(Rejection::Failed { message: message.clone(), cause })
        })
    }

    /// Builds the variables `event` and `submitter`.
    fn context(&self, event: &Json, signer: Option<&Signer>) -> Context<'static, 'static> {
        let field = |name| event.get(name).and_then(Json::as_str).unwrap_or_default().to_owned();
        let signer = signer.map(Signer::to_string).unwrap_or_default();
        let submitter = [field("submitted_by"), field("organisation"), signer];
        let submitter: HashMap<_, _> = SUBMITTER_FIELDS.into_iter().zip(submitter).collect();
        let mut context = Context::with_env(Arc::clone(&self.env));
        // Not every signed event stores its scheme, so the field is always filled in for the rules.
        let members = if let Json::Object(members) = event { &members[..] } else { &[] };
        let mut event_fields = object(members);
        event_fields
            .insert(Scheme::FIELD.into(), Scheme::of(event).map_or("", Scheme::name).into());
        context.add_variable_from_value("event", event_fields);
        context.add_variable_from_value("submitter", submitter);
        context
    }

    /// Parses and checks an expression, and tries it on a sample event. The caller sets the rule's
    /// message.
    fn parse(&self, expression: &str) -> Result<Rule, SettingError> {
        if expression.trim().is_empty() || expression.chars().count() > EXPRESSION_CHARS_MAX {
            return Err(SettingError::Length(EXPRESSION_CHARS_MAX));
        }
        let parser = self.env.parser().max_recursion_depth(NESTING_MAX);
        let mut rule = parser.parse(expression)?;
        self.check_names(&rule, &[], 0)?;
        let is_deep = self.check_names(&rule, &[], DEPTH_MAX / 2).is_err();
        let is_expensive = steps::instrument(&mut rule);
        steps::begin();
        let sample =
            Event::system("id", "type", "{}", Default::default()).expect("the sample is valid");
        match self.context(&sample.parse().expect("the sample is valid"), None).resolve(&rule) {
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

    /// Checks that every variable, field and function in `node` exists, and that it is not nested
    /// too deeply. `bound` holds the variables of the enclosing macros.
    fn check_names(
        &self,
        node: &IdedExpr,
        bound: &[&str],
        depth: usize,
    ) -> Result<(), SettingError> {
        if depth > DEPTH_MAX {
            return Err(SettingError::TooDeep(DEPTH_MAX));
        }
        let mut bound = bound.to_vec();
        let children: Vec<&IdedExpr> = match &node.expr {
            Expr::Ident(name) => {
                let known =
                    bound.contains(&&**name) || fields(name).is_some() || self.declares(name);
                return known
                    .then_some(())
                    .ok_or_else(|| SettingError::UnknownVariable(name.to_string()));
            }
            Expr::Select(select) => {
                if let Expr::Ident(name) = &select.operand.expr
                    && let Some(fields) = fields(name).filter(|_| !bound.contains(&&**name))
                    && !fields.contains(&&*select.field)
                {
                    let (variable, field) = ((**name).into(), (*select.field).into());
                    return Err(SettingError::UnknownField { variable, field, known: fields });
                }
                vec![&select.operand]
            }
            Expr::Call(call) => {
                let (name, target) = (&call.func_name, call.target.as_deref());
                let probe = format!("{}{name}()", if target.is_some() { "''." } else { "" });
                let is_operator = !name.starts_with(char::is_alphabetic);
                if !is_operator && !self.declares(&probe) {
                    return Err(SettingError::UnknownFunction(name.to_string()));
                }
                target.into_iter().chain(&call.args).collect()
            }
            Expr::Comprehension(each) => {
                bound.extend([&*each.iter_var, &*each.accu_var]);
                bound.extend(each.iter_var2.as_deref());
                vec![
                    &each.iter_range,
                    &each.accu_init,
                    &each.loop_cond,
                    &each.loop_step,
                    &each.result,
                ]
            }
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => (map.entries.iter())
                .flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                })
                .collect(),
            Expr::Literal(_) => Vec::new(),
            Expr::Struct(_) | Expr::Unspecified => return Err(SettingError::MessageType),
        };
        children.into_iter().try_for_each(|child| self.check_names(child, &bound, depth + 1))
    }

    /// Returns whether the standard library declares the type or function that the expression
    /// `probe` uses, with any arguments.
    fn declares(&self, probe: &str) -> bool {
        let run = |program: Program| program.execute(&Context::with_env(Arc::clone(&self.env)));
        !matches!(self.env.compile(probe).map(run), Ok(Err(ExecutionError::UndeclaredReference(_))))
    }
}

/// Runs `work` on a new thread that has a large stack.
fn on_own_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, SettingError> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread?.join().map_err(|_| SettingError::Panicked)
    })
}

fn fields(variable: &str) -> Option<&'static [&'static str]> {
    match variable {
        "event" => Some(&Event::FIELDS),
        "submitter" => Some(&SUBMITTER_FIELDS),
        _ => None,
    }
}

/// Converts JSON to a CEL value. An integer that does not fit in 64 bits becomes the nearest
/// double, which CEL can still compare with integers.
fn value(json: &Json) -> Value {
    let float = || Value::Float(json.as_f64().unwrap_or(f64::NAN));
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Integer(text) => (text.parse().map(Value::Int))
            .or_else(|_| text.parse().map(Value::UInt))
            .unwrap_or_else(|_| float()),
        Json::Float(_) => float(),
        Json::String(text) => text.to_string().into(),
        Json::Array(items) => items.iter().map(value).collect::<Vec<_>>().into(),
        Json::Object(members) => object(members).into(),
    }
}

fn object(members: &[Member]) -> HashMap<String, Value> {
    members.iter().map(|(key, json)| (key.to_string(), value(json))).collect()
}
