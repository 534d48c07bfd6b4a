//! Checking the names in a rule when it is compiled.
//!
//! The CEL library has no type checker. Without this check, a misspelt name would reject every
//! event, and rejections are final.

use std::sync::Arc;

use cel::{
    Context, Env, ExecutionError, IdedExpr, Program,
    common::ast::{CallExpr, EntryExpr, Expr, SelectExpr},
};
use selvage_event::Event;

use super::variables::{Named, Variable};
use crate::error::SettingError;

/// The most levels in a rule's syntax tree. Evaluation is recursive, and this many levels fit on
/// any thread's stack.
pub(super) const DEPTH_MAX: usize = 32;

pub(super) struct NameCheck<'a> {
    pub(super) env: &'a Arc<Env>,
    /// Collects the variables and fields that the rule names.
    pub(super) named: &'a mut Named,
}

impl NameCheck<'_> {
    /// Checks that every variable, field and function in `node` exists, and that it is not nested
    /// too deeply. `bound` holds the variables of the enclosing macros.
    pub(super) fn check(
        &mut self,
        node: &IdedExpr,
        bound: &[&str],
        depth: usize,
    ) -> Result<(), SettingError> {
        if depth > DEPTH_MAX {
            return Err(SettingError::TooDeep(DEPTH_MAX));
        }
        let children: Vec<&IdedExpr> = match &node.expr {
            Expr::Ident(_) if let Some(variable) = variable(node, bound) => {
                self.named.add(variable, variable.fields());
                Vec::new()
            }
            Expr::Ident(name) if bound.contains(&&**name) || self.declares(name) => Vec::new(),
            Expr::Ident(name) => return Err(SettingError::UnknownVariable(name.to_string())),
            Expr::Select(select) => self.check_field(select, bound)?.into_iter().collect(),
            Expr::Call(call) => {
                self.check_function(node, call)?;
                call.target.as_deref().into_iter().chain(&call.args).collect()
            }
            Expr::Comprehension(each) => {
                let mut inner = [bound, &[&*each.iter_var, &*each.accu_var]].concat();
                inner.extend(each.iter_var2.as_deref());
                for part in [&each.loop_cond, &each.loop_step, &each.result] {
                    self.check(part, &inner, depth + 1)?;
                }
                vec![&each.iter_range, &each.accu_init]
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
        children.into_iter().try_for_each(|child| self.check(child, bound, depth + 1))
    }

    /// Checks a field of a variable or of `entity.last`. Returns the operand if it must still be
    /// checked.
    fn check_field<'e>(
        &mut self,
        SelectExpr { operand, field, .. }: &'e SelectExpr,
        bound: &[&str],
    ) -> Result<Option<&'e IdedExpr>, SettingError> {
        let find = |variable: &str, known: &'static [&'static str]| {
            known.iter().find(|it| **it == field.as_str()).ok_or_else(|| {
                SettingError::UnknownField {
                    variable: variable.into(),
                    field: field.as_str().into(),
                    known,
                }
            })
        };
        match &operand.expr {
            Expr::Ident(name)
                if let Some(variable) = variable(operand, bound)
                    && !variable.fields().is_empty() =>
            {
                self.named.add(variable, &[find(name, variable.fields())?]);
                return Ok(None);
            }
            Expr::Select(inner)
                if inner.field == "last"
                    && variable(&inner.operand, bound) == Some(Variable::Entity) =>
            {
                find("entity.last", &Event::FIELDS)?;
            }
            _ => {}
        }
        Ok(Some(operand))
    }

    /// Checks that the function of `node` exists, and that a literal time or duration is valid.
    fn check_function(&self, node: &IdedExpr, call: &CallExpr) -> Result<(), SettingError> {
        let name = &call.func_name;
        let probe = format!("{}{name}()", if call.target.is_some() { "''." } else { "" });
        let is_operator = !name.starts_with(char::is_alphabetic);
        if !is_operator && !self.declares(&probe) {
            return Err(SettingError::UnknownFunction(name.to_string()));
        }
        let is_literal_time = matches!(&**name, "duration" | "timestamp")
            && call.target.is_none()
            && call.args.iter().all(|it| matches!(it.expr, Expr::Literal(_)));
        match is_literal_time && self.context().resolve(node).is_err() {
            true => Err(SettingError::BadTime(name.to_string())),
            false => Ok(()),
        }
    }

    /// Returns whether the standard library declares the type or function that the expression
    /// `probe` uses, with any arguments.
    fn declares(&self, probe: &str) -> bool {
        let run = |program: Program| program.execute(&self.context());
        !matches!(self.env.compile(probe).map(run), Ok(Err(ExecutionError::UndeclaredReference(_))))
    }

    fn context(&self) -> Context<'static, 'static> {
        Context::with_env(Arc::clone(self.env))
    }
}

/// Returns the variable that `node` is, unless a macro's own variable hides it.
fn variable(node: &IdedExpr, bound: &[&str]) -> Option<Variable> {
    let Expr::Ident(name) = &node.expr else { return None };
    Variable::named(name).filter(|_| !bound.contains(&&**name))
}
