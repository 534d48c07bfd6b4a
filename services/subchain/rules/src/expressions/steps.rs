//! The budget of evaluation steps that the CEL rules have for one event.
//!
//! The library counts nothing, so calls that count are put into each rule's tree. A loop pays in
//! advance for its body's nodes once per item, and an operation pays for the size of its operands.
//! The count does not depend on the machine's speed.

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
/// So many bytes of text count as one step.
const STEP_BYTES: usize = 64;
/// The library compiles a regular expression at each use. One from the event can be far dearer.
const OWN_PATTERN_STEPS: i64 = 200;
const FOREIGN_PATTERN_STEPS: i64 = 200_000;

/// Functions that return their first argument, and count its size and their second argument. No rule
/// can spell their names.
const WHOLE: &str = "@whole";
const SEARCHED: &str = "@searched";
const TEXT: &str = "@text";
/// This one counts its second argument for each item of its first.
const LOOP: &str = "@loop";

thread_local! {
    /// The library's functions are plain pointers, so they cannot carry this.
    static TAKEN: Cell<u64> = const { Cell::new(0) };
}

/// The standard library, and the functions that count.
pub(super) fn env() -> Env {
    let functions: [(&str, Function); 4] = [
        (WHOLE, |args| count(args, |value, more| size(value) + more)),
        // A key is found in a map without reading the map.
        (SEARCHED, |args| {
            count(args, |it, _| if it.downcast_ref::<CelMap>().is_some() { 0 } else { size(it) })
        }),
        (TEXT, |args| count(args, |value, _| text_size(value))),
        (LOOP, |args| count(args, |range, body| size(range) + items(range) * body)),
    ];
    let mut env = Env::stdlib();
    for (name, function) in functions {
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function).expect("the name is free");
    }
    env
}

/// Gives this thread a whole budget.
pub(super) fn begin() {
    TAKEN.set(0);
}

/// Whether the budget is used up. A result then means nothing, since CEL can absorb errors.
pub(super) fn are_used_up() -> bool {
    TAKEN.get() > STEPS_MAX
}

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

fn items(value: &dyn Val) -> u64 {
    value.as_sizer().map_or(0, |sizer| *sizer.size().inner() as u64)
}

/// The steps for reading or copying all of `value`.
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

/// Makes `rule` count its steps. Returns whether they can be out of proportion to an event's size.
pub(super) fn instrument(rule: &mut IdedExpr) -> bool {
    let mut is_dear = false;
    visit(rule, &mut is_dear);
    is_dear
}

/// Returns how many nodes `node` had.
fn visit(node: &mut IdedExpr, is_dear: &mut bool) -> i64 {
    let mut visit = |node: &mut IdedExpr| visit(node, is_dear);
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
    *is_dear |= loops;
    below + 1
}

/// Makes an operand count its size, unless that is counted where it is made. A macro's accumulator
/// must also stay as it is for the library to append to it in place.
fn weigh(operand: &mut IdedExpr, function: &str) {
    match &operand.expr {
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => {}
        Expr::Ident(name) if name.starts_with('@') || name == "optional" => {}
        _ => wrap(operand, function, 0),
    }
}

fn wrap(node: &mut IdedExpr, function: &str, number: i64) {
    let number = IdedExpr { id: node.id, expr: Expr::Literal(LiteralValue::Int(number.into())) };
    let args = vec![IdedExpr { id: node.id, expr: mem::take(&mut node.expr) }, number];
    node.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args });
}
