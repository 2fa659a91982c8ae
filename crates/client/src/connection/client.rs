//! Runs statements with typed parameters and rows.
//!
//! No statement has a name, because a named one would stay on a pooled backend.

use std::rc::Rc;

use bytes::BytesMut;
use postgres_types::{FromSql, IsNull, ToSql, Type};

use super::Error;
use super::libpq::{Connection, Response};

/// A parameter is sent as the first of these types that its Rust type can be written as.
const PARAMETER_TYPES: [Type; 7] = [
    Type::TEXT,
    Type::BOOL,
    Type::INT8,
    Type::FLOAT8,
    Type::TIMESTAMPTZ,
    Type::TEXT_ARRAY,
    Type::OID_ARRAY,
];

type Parameters<'a> = &'a [&'a dyn ToSql];

pub struct Client(pub(super) Connection);

impl Client {
    /// Runs any number of statements, so it must never be given a user's text.
    pub fn batch_execute(&mut self, sql: &str) -> Result<(), Error> {
        self.0.exec(sql).map(drop)
    }

    /// Runs one statement, and returns the number of rows that it affected.
    pub fn execute(&mut self, sql: &str) -> Result<u64, Error> {
        Ok(self.0.exec_params(sql, &[])?.affected_rows().unwrap_or(0))
    }

    pub fn query(&mut self, sql: &str, parameters: Parameters) -> Result<Vec<Row>, Error> {
        let parameters: Result<Vec<_>, _> = parameters.iter().copied().map(encode).collect();
        let response = Rc::new(self.0.exec_params(sql, &parameters?)?);
        let row = |number| Row(response.clone(), number);
        Ok((0..response.rows()).map(row).collect())
    }

    pub fn query_opt(&mut self, sql: &str, parameters: Parameters) -> Result<Option<Row>, Error> {
        match self.query(sql, parameters)? {
            rows if rows.len() > 1 => Err(Error::new("the query returned more than one row")),
            mut rows => Ok(rows.pop()),
        }
    }

    pub fn query_one(&mut self, sql: &str, parameters: Parameters) -> Result<Row, Error> {
        (self.query_opt(sql, parameters)?).ok_or_else(|| Error::new("the query returned no row"))
    }

    /// Has the server parse one statement and infer its parameters' types.
    pub fn prepare(&mut self, sql: &str) -> Result<PreparedStatement<'_>, Error> {
        let described = self.0.prepare(sql)?;
        Ok(PreparedStatement {
            columns: described.columns() as usize,
            parameter_types: described.parameter_types(),
            client: self,
        })
    }

    /// Runs a `COPY … FROM STDIN`, and sends it `data`.
    pub fn copy_in(&mut self, sql: &str, data: impl Iterator<Item = String>) -> Result<(), Error> {
        self.0.copy_in(sql, data)
    }
}

fn encode(value: &dyn ToSql) -> Result<(u32, Option<Vec<u8>>), Error> {
    let encoded = PARAMETER_TYPES.iter().find_map(|kind| {
        let mut bytes = BytesMut::new();
        let is_null = value.to_sql_checked(kind, &mut bytes).ok()?;
        Some((
            kind.oid(),
            matches!(is_null, IsNull::No).then(|| bytes.into()),
        ))
    });
    encoded.ok_or_else(|| Error::new("a parameter has a type that cannot be sent"))
}

/// The unnamed statement. It borrows the client, because any other statement would replace it.
pub struct PreparedStatement<'a> {
    client: &'a mut Client,
    pub columns: usize,
    pub parameter_types: Vec<u32>,
}

impl PreparedStatement<'_> {
    /// Passes each row to `each` as it arrives, so that a result of any size takes little memory.
    ///
    /// A row yields each column's type and value. Values come as text, which every type can write:
    /// some have no binary output, and libpq takes one format for all the columns.
    pub fn stream(
        &mut self,
        values: &[Option<String>],
        mut each: impl FnMut(&mut dyn Iterator<Item = (u32, Option<&[u8]>)>),
    ) -> Result<(), Error> {
        self.client.0.stream(values, |response| {
            for row in 0..response.rows() {
                let cell = |at| (response.column_type(at), response.value(row, at));
                each(&mut (0..response.columns()).map(cell));
            }
        })
    }
}

pub struct Row(Rc<Response>, i32);

impl Row {
    pub fn try_get<'a, T: FromSql<'a>>(&'a self, column: i32) -> Result<T, Error> {
        let kind = Type::from_oid(self.0.column_type(column)).filter(T::accepts);
        let kind = kind.ok_or_else(|| Error::new(format!("column {column} has another type")))?;
        T::from_sql_nullable(&kind, self.bytes(column))
            .map_err(|cause| Error::new(format!("column {column} is unreadable: {cause}")))
    }

    pub fn named<'a, T: FromSql<'a>>(&'a self, name: &str) -> Result<T, Error> {
        let is_named = |&at: &i32| self.0.column_name(at).is_some_and(|found| found == name);
        let column = (0..self.0.columns()).find(is_named);
        self.try_get(column.ok_or_else(|| Error::new(format!("no column is named {name}")))?)
    }

    /// Returns a value in its type's binary format.
    pub fn bytes(&self, column: i32) -> Option<&[u8]> {
        self.0.value(self.1, column)
    }
}
