//! Functions and fixed members that do not exist. A condition that has one could only fail, or never hold.

use cel::{
    Context, ExecutionError, IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue},
};

use crate::facts::STANDARD_LIBRARY;

/// A value whose members are ours, and not the caller's.
#[derive(Clone, Copy, PartialEq)]
pub enum Fixed {
    Tool,
    Run,
    Calls,
    Call,
}

impl Fixed {
    fn members(self) -> &'static [&'static str] {
        match self {
            Self::Tool => &["name", "server", "readOnly", "idempotent", "labels", "annotations"],
            Self::Run => &["id", "agent", "spentMicros", "calls"],
            Self::Call => &["tool", "args", "status"],
            Self::Calls => &[],
        }
    }

    /// `loops` has the variables in scope, the innermost last.
    pub fn of(node: &IdedExpr, loops: &[(&str, Option<Self>)]) -> Option<Self> {
        match &node.expr {
            Expr::Ident(name) => match (loops.iter().rfind(|(variable, _)| variable == name), name.as_str()) {
                (Some((_, fixed)), _) => *fixed,
                (None, "tool") => Some(Self::Tool),
                (None, "run") => Some(Self::Run),
                (None, _) => None,
            },
            Expr::Select(select) if select.field == "calls" => {
                (Self::of(&select.operand, loops)? == Self::Run).then_some(Self::Calls)
            }
            Expr::Call(call) if call.func_name == "_[_]" => Self::of(call.args.first()?, loops)?.item(),
            _ => None,
        }
    }

    pub fn item(self) -> Option<Self> {
        (self == Self::Calls).then_some(Self::Call)
    }
}

/// The name that the node gets wrong, and what is wrong with it.
pub fn mistake_in<'a>(node: &'a IdedExpr, loops: &[(&str, Option<Fixed>)]) -> Option<(&'a str, String)> {
    match &node.expr {
        Expr::Select(select) => match Fixed::of(&select.operand, loops)?.members() {
            [] => Some((&select.field, "is not a member of a list".to_owned())),
            known if known.contains(&select.field.as_str()) => None,
            known => Some((&select.field, format!("is none of {}", known.join(", ")))),
        },
        Expr::Call(call) if call.func_name.chars().all(|each| each.is_alphanumeric() || each == '_') => {
            let used = if call.target.is_some() { "method" } else { "function" };
            is_undeclared(call).then(|| (call.func_name.as_str(), format!("is not a {used} that conditions have")))
        }
        _ => None,
    }
}

/// The library does not list its functions, so this calls one and looks at how that fails.
fn is_undeclared(call: &CallExpr) -> bool {
    let null = || IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Null) };
    let target = call.target.as_ref().map(|_| Box::new(null()));
    let probe = Expr::Call(CallExpr { func_name: call.func_name.clone(), target, args: Vec::new() });
    let outcome = Context::with_env(STANDARD_LIBRARY.clone()).resolve(&IdedExpr { id: 0, expr: probe });
    matches!(outcome, Err(ExecutionError::UndeclaredReference(_)))
}
