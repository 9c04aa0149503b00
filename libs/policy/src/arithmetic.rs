//! Arithmetic that mixes whole numbers and decimals. CEL's own refuses to, but JSON has only one kind of number.

use cel::{
    Context, IdedExpr, Value,
    common::ast::{EntryExpr, Expr},
    objects::ResolveResult,
};

type Operation = fn(Value, Value) -> ResolveResult;

/// Each operator, and the function that stands in for it. No source text can name one of those.
const OPERATORS: [(&str, &str, Operation); 4] = [
    ("_+_", "@add", add),
    ("_-_", "@subtract", |left, right| left - right),
    ("_*_", "@multiply", |left, right| left * right),
    ("_/_", "@divide", |left, right| left / right),
];

fn add(left: Value, right: Value) -> ResolveResult {
    match (left, right) {
        (Value::Bytes(left), Value::Bytes(right)) => Ok(Value::Bytes([&left[..], &right[..]].concat().into())),
        (left, right) => left + right,
    }
}

fn widened(value: Value, other: &Value) -> Value {
    match (value, other) {
        (Value::Int(whole), Value::Float(_)) => Value::Float(whole as f64),
        (Value::UInt(whole), Value::Float(_)) => Value::Float(whole as f64),
        (value, _) => value,
    }
}

pub fn declare(context: &mut Context<'_, '_>) {
    for (_, name, operation) in OPERATORS {
        let mixed = move |left: Value, right: Value| {
            let left = widened(left, &right);
            let right = widened(right, &left);
            operation(left, right)
        };
        context.add_function(name, mixed).expect("the standard library has no such name");
    }
}

/// The expression's depth must have been checked.
pub fn rewrite(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(call) => {
            // A macro's own steps stay, since the evaluator knows them and appends in place.
            let is_step = |first: &IdedExpr| matches!(&first.expr, Expr::Ident(name) if name.starts_with('@'));
            let found = OPERATORS.iter().find(|(operator, ..)| call.func_name == *operator);
            if let Some((_, name, _)) = found.filter(|_| !call.args.first().is_some_and(is_step)) {
                (*name).clone_into(&mut call.func_name);
            }
            call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(rewrite);
        }
        Expr::Select(select) => rewrite(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().for_each(rewrite),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    [&mut entry.key, &mut entry.value].into_iter().for_each(rewrite);
                }
            }
        }
        Expr::Comprehension(each) => [&mut each.iter_range, &mut each.loop_step].into_iter().for_each(rewrite),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}
