//! The budget of evaluation steps that the CEL rules have for one event.
//!
//! The CEL library has no cost limit, so calls that count steps are inserted into each rule's
//! syntax tree. A loop is charged in advance for the nodes of its body, once per item. An operation
//! is charged for the size of its operands. The count depends only on the rules and the event, and
//! not on the machine's speed or on the order of a hash map.

use std::{cell::Cell, mem};

use cel::{
    Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
        functions::Function,
        types::{CelBytes, CelInt, CelList, CelMap, CelString, DYN_TYPE},
        value::{CowVal, Val},
    },
};

pub(super) const STEPS_MAX: u64 = 2_000_000;
/// This many bytes of text count as one step.
const STEP_BYTES: usize = 64;
/// The cost of `matches`, for which the library compiles the pattern at each call. A pattern that
/// is not a literal may come from the event, and can be far more expensive.
const OWN_PATTERN_STEPS: i64 = 200;
const FOREIGN_PATTERN_STEPS: i64 = 200_000;

/// The names of the counting functions, which no rule can write. Each charges for its first
/// argument and returns it. This one charges the argument's whole size, plus its second argument.
const WHOLE: &str = "@whole";
/// Charges for searching a list or a map with `in`.
const SEARCHED: &str = "@searched";
/// Charges for the length of a string, and nothing for a list or a map.
const TEXT: &str = "@text";
/// Charges the size of a loop's range, plus its second argument for each item. It replaces a map
/// with its sorted keys.
const LOOP: &str = "@loop";

thread_local! {
    /// The steps taken so far. The library's functions are plain function pointers, so they cannot
    /// capture a counter.
    static TAKEN: Cell<u64> = const { Cell::new(0) };
}

/// Returns an environment with the standard library and the counting functions.
pub(super) fn env() -> Env {
    let functions: [(&str, Function); 4] = [
        (WHOLE, |args| count(args, |value, more| size(value) + more)),
        // Looking up a key does not read the whole map, so it is free.
        (SEARCHED, |args| {
            count(args, |it, _| if it.downcast_ref::<CelMap>().is_some() { 0 } else { size(it) })
        }),
        (TEXT, |args| count(args, |value, _| text_size(value))),
        (LOOP, |args| count(args, |range, body| size(range) + items(range) * body).map(in_order)),
    ];
    let mut env = Env::stdlib();
    for (name, function) in functions {
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function).expect("the name is free");
    }
    env
}

/// Resets this thread's budget.
pub(super) fn begin() {
    TAKEN.set(0);
}

/// Returns whether the budget is exhausted. The rule's result must then be ignored, because
/// operators such as `||` can absorb the error.
pub(super) fn are_used_up() -> bool {
    TAKEN.get() > STEPS_MAX
}

/// Charges the `steps` of the first argument and returns that argument, or fails if the budget is
/// exhausted.
fn count<'b, 'v>(
    mut args: Vec<CowVal<'b, 'v>>,
    steps: fn(&dyn Val, u64) -> u64,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    if !are_used_up() {
        let number = args[1].downcast_ref::<CelInt>().map_or(0, |number| *number.inner() as u64);
        TAKEN.set(TAKEN.get() + steps(args[0].as_ref(), number));
    }
    match are_used_up() {
        true => Err(ExecutionError::InternalError(String::new())),
        false => Ok(args.swap_remove(0)),
    }
}

/// Replaces a map with the sorted list of its keys. The library iterates over a map in random order,
/// which would make the cost of a loop that ends early, and the result of `map`, vary between runs.
fn in_order<'b, 'v>(range: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    let Some(map) = range.downcast_ref::<CelMap>() else { return range };
    let mut keys: Vec<_> = map.inner().keys().collect();
    keys.sort_unstable();
    CowVal::owned(CelList::from(Vec::from_iter(
        keys.iter().map(|key| key.inner().clone_as_boxed()),
    )))
}

fn items(value: &dyn Val) -> u64 {
    value.as_sizer().map_or(0, |sizer| *sizer.size().inner() as u64)
}

/// Returns the steps for reading or copying all of `value`.
fn size(value: &dyn Val) -> u64 {
    if let Some(list) = value.downcast_ref::<CelList>() {
        return list.inner().iter().map(|item| 1 + size(&**item)).sum();
    }
    if let Some(map) = value.downcast_ref::<CelMap>() {
        return map.inner().iter().map(|(key, item)| 1 + size(key.inner()) + size(&**item)).sum();
    }
    text_size(value)
}

fn text_size(value: &dyn Val) -> u64 {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    let bytes = text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()));
    (bytes.unwrap_or_default() / STEP_BYTES) as u64
}

/// Inserts the counting calls into `rule`. Returns whether its cost can grow faster than the
/// event's size.
pub(super) fn instrument(rule: &mut IdedExpr) -> bool {
    let mut is_expensive = false;
    visit(rule, &mut is_expensive);
    is_expensive
}

/// Inserts the counting calls into `node`, and returns how many nodes it had before. Sets
/// `is_expensive` if it has a loop or a regular expression.
fn visit(node: &mut IdedExpr, is_expensive: &mut bool) -> i64 {
    let mut visit = |node: &mut IdedExpr| visit(node, is_expensive);
    let mut copied = |node: &mut IdedExpr| (visit(node), weigh(node, WHOLE)).0;
    let (below, loops) = match &mut node.expr {
        Expr::Select(select) => (visit(&mut select.operand), false),
        Expr::List(list) => (list.elements.iter_mut().map(copied).sum(), false),
        Expr::Map(map) => {
            let entry = |entry: &mut EntryExpr| match entry {
                EntryExpr::MapEntry(entry) => copied(&mut entry.key) + copied(&mut entry.value),
                EntryExpr::StructField(field) => copied(&mut field.value),
            };
            (map.entries.iter_mut().map(|it| &mut it.expr).map(entry).sum(), false)
        }
        Expr::Comprehension(each) => {
            let body = visit(&mut each.loop_cond) + visit(&mut each.loop_step);
            let once = visit(&mut each.iter_range) + visit(&mut each.accu_init);
            wrap(&mut each.iter_range, LOOP, body);
            (once + visit(&mut each.result), true)
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            let mut operands: Vec<_> = target.as_deref_mut().into_iter().chain(args).collect();
            let below = operands.iter_mut().map(|operand| visit(operand)).sum();
            for (place, operand) in operands.into_iter().enumerate() {
                match (func_name.as_str(), place) {
                    (
                        operators::CONDITIONAL | operators::LOGICAL_AND | operators::LOGICAL_OR,
                        _,
                    )
                    | (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, 0) => {}
                    (operators::IN, 1) => weigh(operand, SEARCHED),
                    // Adding a map to a list iterates over the map's keys.
                    (operators::ADD, 1)
                        if !matches!(operand.expr, Expr::List(_) | Expr::Literal(_)) =>
                    {
                        wrap(operand, LOOP, 0);
                    }
                    ("size" | "type", _) => weigh(operand, TEXT),
                    ("matches", 1) if matches!(operand.expr, Expr::Literal(_)) => {
                        wrap(operand, WHOLE, OWN_PATTERN_STEPS);
                    }
                    ("matches", 1) => wrap(operand, WHOLE, FOREIGN_PATTERN_STEPS),
                    _ => weigh(operand, WHOLE),
                }
            }
            (below, func_name == "matches")
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => (0, false),
    };
    *is_expensive |= loops;
    below + 1
}

/// Wraps an operand in the counting `function`. Literals are skipped, because their parts are
/// charged when they are built. So is a macro's accumulator, which the library appends to in place
/// only if it is unwrapped.
fn weigh(operand: &mut IdedExpr, function: &str) {
    match &operand.expr {
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => {}
        Expr::Ident(name) if name.starts_with('@') || name == "optional" => {}
        _ => wrap(operand, function, 0),
    }
}

/// Replaces `node` with the call `function(node, number)`.
fn wrap(node: &mut IdedExpr, function: &str, number: i64) {
    let number = IdedExpr { id: node.id, expr: Expr::Literal(LiteralValue::Int(number.into())) };
    let args = vec![IdedExpr { id: node.id, expr: mem::take(&mut node.expr) }, number];
    node.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args });
}
