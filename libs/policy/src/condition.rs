//! CEL conditions, with a bound on what one may cost.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cel::{
    Context, IdedExpr, Value,
    common::ast::{EntryExpr, Expr},
    parser::Parser,
};
use praxa_json::text::clip;

use crate::{
    Facts, arithmetic,
    facts::{Longest, VARIABLES, context_of},
    names::Mentions,
};

const MAX_CHARS: usize = 2048;
const MAX_NESTING: u16 = 32;
/// For all the conditions of one decision together.
const MAX_STEPS: u64 = 20_000_000;
/// Copying or searching this much text counts as a step.
const BYTES_PER_STEP: u64 = 512;
const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

#[derive(Debug)]
pub struct Condition {
    expression: IdedExpr,
    shape: Shape,
    source: String,
}

/// What an expression's cost depends on. The evaluator has no fuel, so the worst case is worked out beforehand.
#[derive(Debug, Default)]
struct Shape {
    variables: &'static [&'static str],
    nodes: u64,
    source_bytes: u64,
    loop_depth: u32,
    longest_literal: u64,
    additions: u64,
    /// How many times its loops, one after another, can copy an item.
    copies: u64,
}

impl Condition {
    /// The error names the position.
    pub fn compile(source: &str) -> Result<Self, String> {
        Self::compile_over(source, &VARIABLES)
    }

    /// For [`holds_of`](Self::holds_of) these variables, in place of a call's.
    pub fn compile_over(source: &str, variables: &'static [&'static str]) -> Result<Self, String> {
        if source.chars().count() > MAX_CHARS {
            return Err(format!("a condition may have {MAX_CHARS} characters"));
        }
        // The parser recurses with large frames, and this may be called on a small stack.
        let parse = || {
            Parser::new().max_recursion_depth(MAX_NESTING).parse(source).map_err(|faults| {
                faults.errors.first().map_or_else(String::new, |fault| {
                    format!("line {}, column {}: {}", fault.pos.0, fault.pos.1, plainly(&fault.msg))
                })
            })
        };
        let parsed = std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, parse).ok()?.join().ok()
        });
        let mut expression = parsed.ok_or("it cannot be parsed")??;

        let mut shape = Shape { variables, copies: 1, source_bytes: source.len() as u64, ..Shape::default() };
        shape.measure(&expression, &mut Vec::new(), 0).map_err(|fault| match fault {
            Fault::TooDeep => format!("it is nested more than {MAX_NESTING} levels deep"),
            Fault::Unknown(name) => located(source, &name, &format!("is none of {}", variables.join(", "))),
        })?;
        if shape.steps(Longest { collection: 1, text_bytes: 0 }) > MAX_STEPS {
            return Err(format!("it could take more than {MAX_STEPS} steps"));
        }
        arithmetic::rewrite(&mut expression);
        Ok(Self { expression, shape, source: source.to_owned() })
    }

    /// A function or a fixed member that does not exist. It keeps a condition from being stored, and not from loading.
    pub fn mistake(&self) -> Option<String> {
        self.mentions().mistake.map(|(name, complaint)| located(&self.source, name, &complaint))
    }

    pub(crate) fn mentions(&self) -> Mentions<'_> {
        Mentions::of(&self.expression)
    }

    pub fn holds(&self, facts: &Facts<'_>) -> Result<bool, String> {
        truth(self.value(facts)?)
    }

    pub fn holds_of(
        &self,
        variables: impl IntoIterator<Item = (&'static str, serde_json::Value)>,
    ) -> Result<bool, String> {
        let (context, longest) = context_of(variables);
        truth(self.evaluate(&context, self.shape.steps(longest))?)
    }

    pub(crate) fn value(&self, facts: &Facts<'_>) -> Result<Value, String> {
        let (context, longest) = facts.variables();
        facts.steps_taken.update(|taken| taken.saturating_add(self.shape.steps(longest)));
        self.evaluate(context, facts.steps_taken.get())
    }

    fn evaluate(&self, context: &Context<'static, 'static>, steps: u64) -> Result<Value, String> {
        if steps > MAX_STEPS {
            return Err(format!("on values this large the conditions could take more than {MAX_STEPS} steps"));
        }
        let evaluated = catch_unwind(AssertUnwindSafe(|| context.resolve(&self.expression)));
        evaluated.map_err(|_| "the evaluator failed")?.map_err(|error| clip(&error.to_string(), 300))
    }
}

fn truth(value: Value) -> Result<bool, String> {
    if let Value::Bool(holds) = value { Ok(holds) } else { Err("its value is not true or false".to_owned()) }
}

/// The parser's own message lists the tokens of its grammar.
fn plainly(message: &str) -> String {
    let quoted =
        |after: &str| message.split_once(after).map(|(_, rest)| rest.split(" expecting ").next().unwrap_or(rest));
    if let Some((missing, _)) = quoted("missing ").and_then(|rest| rest.split_once(" at ")) {
        return if missing.starts_with('\'') {
            format!("{missing} is missing")
        } else {
            "a name is missing".to_owned()
        };
    }
    match quoted(" input ").or(quoted("recognition error at: ")) {
        Some(found) if found.contains("<EOF>") => "the condition ends too soon".to_owned(),
        Some(found) if found.starts_with("'=") => "'=' does not belong here; to compare, write ==".to_owned(),
        Some(found) if found.starts_with("'\"") || found.starts_with("''") => {
            "this text is misplaced, or lacks its closing quote".to_owned()
        }
        Some(found) => format!("{} does not belong here", clip(found, 60)),
        None => clip(message, 200),
    }
}

fn located(source: &str, name: &str, complaint: &str) -> String {
    let continues_name = |character: char| character.is_alphanumeric() || character == '_';
    let is_whole =
        |at: &usize| !source[..*at].ends_with(continues_name) && !source[at + name.len()..].starts_with(continues_name);
    let places = || source.match_indices(name).map(|(at, _)| at).filter(is_whole);
    let before = &source[..places().find(|at| !source[..*at].ends_with('.')).or_else(|| places().next()).unwrap_or(0)];
    let (line, column) = (before.split('\n').count(), before.rsplit('\n').next().unwrap_or("").chars().count() + 1);
    format!("line {line}, column {column}: `{name}` {complaint}")
}

enum Fault {
    TooDeep,
    Unknown(String),
}

/// A loop's variable, and how often the loop's body has used it.
type Bound<'a> = Vec<(&'a str, u64)>;

impl Shape {
    fn steps(&self, input: Longest) -> u64 {
        let longest = input.collection.max(self.longest_literal).saturating_mul(self.additions + 1);
        let per_node = 1 + input.text_bytes.max(self.source_bytes) / BYTES_PER_STEP;
        [self.copies, per_node, longest.saturating_pow(self.loop_depth)]
            .into_iter()
            .fold(self.nodes, u64::saturating_mul)
    }

    fn measure<'a>(&mut self, node: &'a IdedExpr, bound: &mut Bound<'a>, depth: u16) -> Result<(), Fault> {
        if depth > MAX_NESTING {
            return Err(Fault::TooDeep);
        }
        self.nodes += 1;
        let children = children(node);
        match &node.expr {
            Expr::Ident(name) => match bound.iter_mut().rfind(|(variable, _)| variable == name) {
                Some((_, uses)) => *uses += 1,
                None if name.starts_with('@')
                    || self.variables.iter().chain(&TYPE_NAMES).any(|known| known == name) => {}
                None => return Err(Fault::Unknown(name.clone())),
            },
            Expr::Call(call) => self.additions += u64::from(call.func_name == "_+_"),
            Expr::List(_) | Expr::Map(_) => self.longest_literal = self.longest_literal.max(children.len() as u64),
            Expr::Comprehension(each) => {
                self.measure(&each.iter_range, bound, depth + 1)?;
                bound.push((&each.iter_var, 0));
                self.loop_depth = self.loop_depth.max(bound.len() as u32);
                self.measure(&each.loop_step, bound, depth + 1)?;
                let uses = bound.pop().map_or(1, |(_, uses)| uses.max(1));
                self.copies = self.copies.saturating_mul(uses);
            }
            Expr::Struct(message) => return Err(Fault::Unknown(message.type_name.clone())),
            Expr::Select(_) | Expr::Literal(_) | Expr::Unspecified => {}
        }
        children.into_iter().try_for_each(|child| self.measure(child, bound, depth + 1))
    }
}

/// Without those of a loop, whose body has a variable more.
pub(crate) fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map
            .entries
            .iter()
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        _ => Vec::new(),
    }
}
