//! The statements of an SQL text. Databases differ on where a string or a comment ends, so it is read as each of
//! three would read it, and all that any of them finds is judged.

use std::{collections::BTreeSet, ops::ControlFlow};

use sqlparser::{
    ast::{self, CopySource, Expr, ObjectName, Query, SetExpr, TableFactor, Visit, Visitor},
    dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect},
    parser::Parser,
    tokenizer::{Token, Tokenizer},
};

use super::{MAX_TEXT, Part, Statement, Weight, What};
use crate::{config::Effect, text::clip};

const DIALECTS: [&dyn Dialect; 3] = [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}];
/// A chain of operators is as deep as it is long, and the tree is dropped by recursion.
const MAX_TOKENS: usize = 4000;
/// The parser tries what is in brackets in more than one way.
const MAX_NESTING: usize = 16;
const READS: &str = "select show explain describe desc";
/// Their tables are all that they touch.
const PLAIN: &str = "insert replace update delete merge truncate drop create alter begin start commit end rollback savepoint \
    release analyze vacuum comment grant revoke set use copy lock unlock";
/// Any other function might write.
const PURE: &str = "abs array_agg array_length avg bool_and bool_or ceil ceiling char_length coalesce concat concat_ws count \
    current_date current_time current_timestamp date date_format date_part date_trunc datetime dense_rank first_value floor \
    generate_series greatest group_concat ifnull iif instr json_agg json_build_object json_each json_extract jsonb_agg \
    jsonb_build_object julianday lag last_value lead least left length lower lpad ltrim max min mod now ntile nullif \
    percentile_cont power printf random rank regexp_replace replace right round row_number rpad rtrim split_part sqrt stddev \
    strftime string_agg substr substring sum to_char to_date to_timestamp total trim typeof unnest upper version year month day";
/// Parts of the names of functions that run text as SQL, or reach files.
const INDIRECT: &str =
    "dblink _to_xml ts_stat ts_rewrite crosstab pg_read_ pg_ls_ lo_ load_ readfile writefile exec";

pub(super) fn add_parts(text: &str, parts: &mut Vec<Part>) {
    let readings = DIALECTS.map(|dialect| read(dialect, text));
    let is_ambiguous =
        text.trim_end().trim_end_matches(';').contains([';', '\\', '#']) || text.contains("/*");
    let (first, mut found) = (parts.len(), Vec::<Part>::new());
    for part in readings.iter().flatten().flatten() {
        found.extend(
            (found.len() <= crate::tool::MAX_RESOURCES && !found.contains(part)).then(|| part.clone()),
        );
    }
    let doubt = match readings.iter().find_map(|reading| reading.as_ref().err()) {
        Some(why) if found.is_empty() => Some(*why),
        Some(_) if is_ambiguous => Some("databases would not all read it alike"),
        _ if text.contains("/*!") || text.contains("/*M!") => Some("MySQL would run what is in its comment"),
        _ => found.is_empty().then_some("it has no statement"),
    };
    found.extend(doubt.map(|why| Part {
        doubt: Some(why.into()),
        ..Part::new(clip(text.trim(), 2000).into(), Effect::Write, What::Statement(Statement::default()))
    }));
    let tables = found.iter().enumerate().flat_map(|(at, part)| {
        let mut names = BTreeSet::new();
        if let What::Statement(Statement { kind, tables, .. }) = &part.what {
            // The parser does not say which names of the other kinds are tables, so each may be one.
            let words = part
                .resource
                .split(|c: char| !c.is_alphanumeric() && !"_$".contains(c))
                .filter(|it| !it.is_empty());
            names.extend(
                words
                    .filter(|_| !has("select insert update delete explain", kind))
                    .map(str::to_lowercase)
                    .chain(tables.clone()),
            );
        }
        let table = move |name: String| Part {
            weight: Weight::Named,
            of: Some(first + at),
            ..Part::new(name, part.effect, What::Name)
        };
        names.into_iter().map(table)
    });
    let tables: Vec<_> = tables.collect();
    parts.extend(found.into_iter().chain(tables));
}

/// Whether it holds a statement that removes data wholesale.
pub(super) fn destroys(text: &str) -> bool {
    let destroys = |part: &Part| match &part.what {
        What::Statement(Statement { kind, filtered, .. }) => match kind.as_str() {
            "delete" | "update" => !filtered,
            "alter" => part.resource.contains(" DROP COLUMN "),
            kind => matches!(kind, "drop" | "truncate"),
        },
        _ => false,
    };
    DIALECTS.iter().flat_map(|dialect| read(*dialect, text)).flatten().any(|part| destroys(&part))
}

fn read(dialect: &dyn Dialect, text: &str) -> Result<Vec<Part>, &'static str> {
    const UNREAD: &str = "it cannot be parsed";
    const TOO_LONG: &str = "it is too long or too deeply nested to analyse";
    if text.len() > MAX_TEXT {
        return Err(TOO_LONG);
    }
    let tokens = Tokenizer::new(dialect, text).tokenize_with_location().map_err(|_| UNREAD)?;
    let is_flat = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_)
                | Token::Comma
                | Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::LParen
                | Token::RParen
        )
    };
    if tokens.iter().filter(|it| !is_flat(&it.token)).count() > MAX_TOKENS {
        return Err(TOO_LONG);
    }
    let mut parser =
        Parser::new(dialect).with_recursion_limit(2 * MAX_NESTING).with_tokens_with_locations(tokens);
    let mut reader = Reader::default();
    let _ = parser.parse_statements().map_err(|_| UNREAD)?.visit(&mut reader);
    // It stops without complaint at an `END`.
    if parser.peek_token().token == Token::EOF { Ok(reader.done) } else { Err(UNREAD) }
}

/// A statement inside another, as in `WITH … AS (DELETE …)` or `EXPLAIN ANALYZE`, is one of its own.
#[derive(Default)]
struct Reader {
    /// Each with whether it is seen to write, whatever its kind.
    open: Vec<(Statement, bool)>,
    done: Vec<Part>,
}

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

fn names_in(name: &ObjectName) -> impl DoubleEndedIterator<Item = String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase()))
}

impl Reader {
    fn note(&mut self, change: impl FnOnce(&mut Statement, &mut bool)) -> ControlFlow<()> {
        if let Some((statement, writes)) = self.open.last_mut() {
            change(statement, writes);
        }
        ControlFlow::Continue(())
    }

    fn note_table(&mut self, mut names: impl DoubleEndedIterator<Item = String>) -> ControlFlow<()> {
        self.note(|statement, _| {
            statement.tables.extend(names.next_back());
            statement.schemas.extend(names);
        })
    }

    fn note_function(&mut self, name: &ObjectName) -> ControlFlow<()> {
        self.note(|statement, _| statement.functions.extend([Vec::from_iter(names_in(name)).join(".")]))
    }
}

impl Visitor for Reader {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<()> {
        let filtered = match statement {
            ast::Statement::Update(update) => update.selection.is_some(),
            ast::Statement::Delete(delete) => delete.selection.is_some(),
            _ => false,
        };
        self.open.push((Statement { filtered, ..Statement::default() }, false));
        match statement {
            ast::Statement::Drop { names, .. } => names.iter().try_for_each(|it| self.pre_visit_relation(it)),
            ast::Statement::Copy { source: CopySource::Table { table_name, .. }, .. } => {
                self.pre_visit_relation(table_name)
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<()> {
        let ((mut found, writes), text) = (self.open.pop().unwrap_or_default(), statement.to_string());
        found.kind = match statement {
            ast::Statement::Query(_) => "select".into(),
            _ => text.split(' ').next().unwrap_or_default().to_lowercase(),
        };
        let is_indirect = |name: &String| INDIRECT.split(' ').any(|part| name.contains(part));
        let defines_code = matches!(
            statement,
            ast::Statement::CreateFunction(_)
                | ast::Statement::CreateProcedure { .. }
                | ast::Statement::CreateTrigger(_)
        ) || matches!(
            statement,
            ast::Statement::Copy {
                target: ast::CopyTarget::File { .. } | ast::CopyTarget::Program { .. },
                ..
            }
        );
        let is_known = (has(READS, &found.kind) || has(PLAIN, &found.kind))
            && !defines_code
            && !found.functions.iter().any(is_indirect);
        let is_read = is_known
            && !writes
            && has(READS, &found.kind)
            && found.functions.iter().all(|name| has(PURE, name));
        self.done.push(Part {
            doubt: (!is_known).then(|| "it runs code or reaches files that are not in its text".into()),
            ..Part::new(text, if is_read { Effect::Read } else { Effect::Write }, What::Statement(found))
        });
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        self.note_table(names_in(name))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
                self.note_function(name)
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expr {
            self.note_function(&function.name)
        } else {
            ControlFlow::Continue(())
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                SetExpr::Table(table) => self.note_table(
                    table.schema_name.iter().chain(&table.table_name).map(|it| it.value.to_lowercase()),
                )?,
                SetExpr::Select(select) if select.into.is_some() => self.note(|_, writes| *writes = true)?,
                _ => {}
            }
        }
        self.note(|_, writes| *writes |= !query.locks.is_empty())
    }
}
