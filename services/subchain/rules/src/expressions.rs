//! CEL rules. The library has no type checker, so names are checked here: a misspelt one would
//! otherwise reject every event, and verdicts are final.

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

use crate::CertificationError;

const EXPRESSION_CHARS_MAX: usize = 4096;
/// The library parses by recursion, and a chain of operators is as deep as it is long. This holds
/// the longest expression in an unoptimised build.
const STACK_BYTES: usize = 256 << 20;
/// The parser's own limit is a little wider than ours, which has the clearer message.
const NESTING_MAX: u16 = DEPTH_MAX as u16 + 4;
/// It evaluates by recursion too, and this many levels fit on any thread.
const DEPTH_MAX: usize = 32;
const SUBMITTER_FIELDS: [&str; 3] = ["name", "organisation", "signer"];

pub(super) struct Rules {
    env: Arc<Env>,
    rules: Vec<Rule>,
}

struct Rule {
    /// It counts its [`steps`].
    tree: IdedExpr,
    /// Whether its steps can be out of proportion to an event's size.
    is_dear: bool,
    /// Whether it needs a large stack. Counting steps can make a rule twice as deep.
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
        !self.rules.iter().any(|rule| rule.is_dear)
    }

    /// The message of the first rule that is not true. One that fails to evaluate adds the reason.
    pub(super) fn check(&self, event: &Json, signer: Option<&Signer>) -> Result<(), String> {
        let evaluate = || self.evaluate(event, signer);
        let is_deep = self.rules.iter().any(|rule| rule.is_deep);
        is_deep.then(|| on_own_stack(evaluate).ok()).flatten().unwrap_or_else(evaluate)
    }

    fn evaluate(&self, event: &Json, signer: Option<&Signer>) -> Result<(), String> {
        let context = self.context(event, signer);
        steps::begin();
        self.rules.iter().try_for_each(|Rule { tree, expression, message, .. }| {
            match context.resolve(tree) {
                _ if steps::are_used_up() => Err(format!(
                    "{message} (The rules need over {} steps for this event)",
                    steps::STEPS_MAX
                )),
                Ok(Value::Bool(true)) => Ok(()),
                Ok(Value::Bool(false)) => Err(message.clone()),
                Ok(_) => Err(format!("{message} (the rule gave neither true nor false)")),
                Err(error) => Err(format!("{message} ({})", failure::describe(&error, expression))),
            }
        })
    }

    fn context(&self, event: &Json, signer: Option<&Signer>) -> Context<'static, 'static> {
        let field = |name| event.get(name).and_then(Json::as_str).unwrap_or_default().to_owned();
        let signer = signer.map(Signer::to_string).unwrap_or_default();
        let submitter = [field("submitted_by"), field("organisation"), signer];
        let submitter: HashMap<_, _> = SUBMITTER_FIELDS.into_iter().zip(submitter).collect();
        let mut context = Context::with_env(Arc::clone(&self.env));
        // Not every event stores its scheme, and a rule must not depend on which do.
        let members = if let Json::Object(members) = event { &members[..] } else { &[] };
        let mut event_fields = object(members);
        event_fields
            .insert(Scheme::FIELD.into(), Scheme::of(event).map_or("", Scheme::name).into());
        context.add_variable_from_value("event", event_fields);
        context.add_variable_from_value("submitter", submitter);
        context
    }

    /// The rule, without its message.
    fn parse(&self, expression: &str) -> Result<Rule, String> {
        if expression.trim().is_empty() || expression.chars().count() > EXPRESSION_CHARS_MAX {
            return Err(format!("an expression has 1 to {EXPRESSION_CHARS_MAX} characters"));
        }
        let parser = self.env.parser().max_recursion_depth(NESTING_MAX);
        let mut rule = parser.parse(expression).map_err(|errors| errors.to_string())?;
        self.check_names(&rule, &[], 0)?;
        let is_deep = self.check_names(&rule, &[], DEPTH_MAX / 2).is_err();
        let is_dear = steps::instrument(&mut rule);
        steps::begin();
        let sample =
            Event::system("id", "type", "{}", Default::default()).map_err(|p| p.message)?;
        match self.context(&sample.parse().map_err(|p| p.message)?, None).resolve(&rule) {
            Ok(Value::Bool(_)) | Err(_) => Ok(Rule {
                tree: rule,
                is_dear,
                is_deep,
                expression: expression.into(),
                message: String::new(),
            }),
            Ok(other) => Err(format!("it gives a {}, not true or false", other.type_of())),
        }
    }

    /// `bound` holds the variables of the macros that enclose `node`.
    fn check_names(&self, node: &IdedExpr, bound: &[&str], depth: usize) -> Result<(), String> {
        if depth > DEPTH_MAX {
            return Err(format!("it is over the limit of {DEPTH_MAX} levels"));
        }
        let mut bound = bound.to_vec();
        let children: Vec<&IdedExpr> = match &node.expr {
            Expr::Ident(name) => {
                let known =
                    bound.contains(&&**name) || fields(name).is_some() || self.declares(name);
                let unknown = || format!("`{name}` is not defined; use `event` or `submitter`");
                return known.then_some(()).ok_or_else(unknown);
            }
            Expr::Select(select) => {
                if let Expr::Ident(name) = &select.operand.expr
                    && let Some(fields) = fields(name).filter(|_| !bound.contains(&&**name))
                    && !fields.contains(&&*select.field)
                {
                    let (field, fields) = (&select.field, fields.join(", "));
                    return Err(format!("`{name}` has no field `{field}`; it has {fields}"));
                }
                vec![&select.operand]
            }
            Expr::Call(call) => {
                let (name, target) = (&call.func_name, call.target.as_deref());
                let probe = format!("{}{name}()", if target.is_some() { "''." } else { "" });
                let is_operator = !name.starts_with(char::is_alphabetic);
                if !is_operator && !self.declares(&probe) {
                    return Err(format!("there is no function `{name}`"));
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
            Expr::Struct(_) | Expr::Unspecified => return Err("there are no message types".into()),
        };
        children.into_iter().try_for_each(|child| self.check_names(child, &bound, depth + 1))
    }

    /// Whether the standard library has the type or function in `probe`, for any arguments.
    fn declares(&self, probe: &str) -> bool {
        let run = |program: Program| program.execute(&Context::with_env(Arc::clone(&self.env)));
        !matches!(self.env.compile(probe).map(run), Ok(Err(ExecutionError::UndeclaredReference(_))))
    }
}

fn on_own_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        Ok(thread.map_err(|error| error.to_string())?.join().map_err(|_| "the library failed")?)
    })
}

fn fields(variable: &str) -> Option<&'static [&'static str]> {
    match variable {
        "event" => Some(&Event::FIELDS),
        "submitter" => Some(&SUBMITTER_FIELDS),
        _ => None,
    }
}

/// An integer that fits no 64 bits becomes the nearest double. CEL compares across number types.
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
