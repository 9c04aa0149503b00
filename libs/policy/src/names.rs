//! The names that a condition uses, for finding those that are misspelt.

use cel::{
    Context, ExecutionError, IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue},
};

use crate::{condition::children, facts::STANDARD_LIBRARY};

/// The variables of the loops around a node, the innermost last.
type Loops<'a> = [(&'a str, Option<Fixed>)];

#[derive(Default)]
pub struct Mentions<'a> {
    /// The first function or fixed member that does not exist, and what is wrong with it.
    pub mistake: Option<(&'a str, String)>,
    /// Paths below `args`.
    pub arguments: Vec<Vec<&'a str>>,
    /// What is looked for among `tool.labels` or `run.labels`.
    pub labels: Vec<&'a str>,
}

impl<'a> Mentions<'a> {
    /// The expression's depth must have been checked.
    pub fn of(expression: &'a IdedExpr) -> Self {
        let mut mentions = Self::default();
        mentions.visit(expression, &mut Vec::new());
        mentions
    }

    fn visit(&mut self, node: &'a IdedExpr, loops: &mut Vec<(&'a str, Option<Fixed>)>) {
        if let Some(path) = argument_path(node, loops) {
            return self.arguments.push(path);
        }
        if let Expr::Comprehension(each) = &node.expr {
            self.visit(&each.iter_range, loops);
            loops.push((&each.iter_var, Fixed::of(&each.iter_range, loops).and_then(Fixed::item)));
            self.visit(&each.loop_step, loops);
            loops.pop();
        }
        children(node).into_iter().for_each(|child| self.visit(child, loops));
        self.labels.extend(label_in(node, loops));
        self.mistake = self.mistake.take().or_else(|| mistake_in(node, loops));
    }
}

fn text(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text) } else { None }
}

/// What `a.b` or `a['b']` is made of.
fn member(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) => Some((&select.operand, &select.field)),
        Expr::Call(call) if call.func_name == "_[_]" => Some((call.args.first()?, text(call.args.get(1)?)?)),
        _ => None,
    }
}

fn argument_path<'a>(node: &'a IdedExpr, loops: &Loops<'_>) -> Option<Vec<&'a str>> {
    if let Expr::Ident(name) = &node.expr {
        return (name == "args" && loops.iter().all(|(variable, _)| variable != name)).then(Vec::new);
    }
    let (owner, name) = member(node)?;
    Some([argument_path(owner, loops)?, vec![name]].concat())
}

fn label_in<'a>(node: &'a IdedExpr, loops: &Loops<'_>) -> Option<&'a str> {
    let Expr::Call(call) = &node.expr else { return None };
    let (owner, name) = member(call.args.get(1).filter(|_| call.func_name == "@in")?)?;
    text(call.args.first()?).filter(|_| name == "labels" && Fixed::of(owner, loops).is_some())
}

/// A value whose members are ours, and not the caller's.
#[derive(Clone, Copy, PartialEq)]
enum Fixed {
    Tool,
    Run,
    Calls,
    Call,
}

impl Fixed {
    fn members(self) -> &'static [&'static str] {
        match self {
            Self::Tool => &["name", "server", "readOnly", "idempotent", "labels", "annotations"],
            Self::Run => &["id", "agent", "spentMicros", "calls", "labels"],
            Self::Call => &["tool", "args", "status"],
            Self::Calls => &[],
        }
    }

    fn of(node: &IdedExpr, loops: &Loops<'_>) -> Option<Self> {
        match &node.expr {
            Expr::Ident(name) => match (loops.iter().rfind(|(variable, _)| variable == name), name.as_str()) {
                (Some((_, fixed)), _) => *fixed,
                (None, "tool") => Some(Self::Tool),
                (None, "run") => Some(Self::Run),
                (None, "calls") => Some(Self::Calls),
                (None, _) => None,
            },
            Expr::Select(select) if select.field == "calls" => {
                (Self::of(&select.operand, loops)? == Self::Run).then_some(Self::Calls)
            }
            Expr::Call(call) if call.func_name == "_[_]" => Self::of(call.args.first()?, loops)?.item(),
            _ => None,
        }
    }

    fn item(self) -> Option<Self> {
        (self == Self::Calls).then_some(Self::Call)
    }
}

/// The name that the node gets wrong, and what is wrong with it.
fn mistake_in<'a>(node: &'a IdedExpr, loops: &Loops<'_>) -> Option<(&'a str, String)> {
    if let Some((owner, name)) = member(node) {
        return match Fixed::of(owner, loops)?.members() {
            [] => Some((name, "is not a member of a list".to_owned())),
            known => (!known.contains(&name)).then(|| (name, format!("is none of {}", known.join(", ")))),
        };
    }
    match &node.expr {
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
