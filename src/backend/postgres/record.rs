//! Values of a composite type, read and written by the names of their fields.

use std::error::Error;
use std::fmt;

use postgres::types::private::{BytesMut, read_be_i32};
use postgres::types::{Field, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

type Outcome<T> = Result<T, Box<dyn Error + Sync + Send>>;

fn fields(kind: &Type) -> &[Field] {
    if let Kind::Composite(fields) = kind.kind() { fields } else { &[] }
}

/// A value that was read.
pub struct Record<'a> {
    kind: Type,
    values: Vec<Option<&'a [u8]>>,
}

impl<'a> Record<'a> {
    /// `None` for NULL, and for a field that is missing or has another type.
    pub fn get<T: FromSql<'a>>(&self, name: &str) -> Option<T> {
        let (field, value) = fields(&self.kind).iter().zip(&self.values).find(|(field, _)| field.name() == name)?;
        T::from_sql(field.type_(), value.filter(|_| T::accepts(field.type_()))?).ok()
    }
}

impl<'a> FromSql<'a> for Record<'a> {
    fn from_sql(kind: &Type, mut raw: &'a [u8]) -> Outcome<Self> {
        let mut values = Vec::with_capacity(fields(kind).len());
        for _ in 0..read_be_i32(&mut raw)? {
            let (_type, length) = (read_be_i32(&mut raw)?, read_be_i32(&mut raw)?);
            values.push(usize::try_from(length).ok().and_then(|length| raw.split_off(..length)));
        }
        Ok(Self { kind: kind.clone(), values })
    }

    fn accepts(kind: &Type) -> bool {
        !fields(kind).is_empty()
    }
}

/// A value to write. Its other fields are NULL. It stays out of the driver's debug log.
pub struct NewRecord<'a>(pub Vec<(&'static str, Box<dyn ToSql + Sync + 'a>)>);

/// Makes a [`NewRecord`] of `field: value` pairs.
macro_rules! record {
    ($($name:ident: $value:expr),* $(,)?) => { NewRecord(vec![$((stringify!($name), Box::new($value))),*]) };
}
pub(super) use record;

impl ToSql for NewRecord<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        out.extend_from_slice(&(fields(kind).len() as i32).to_be_bytes());
        for field in fields(kind) {
            out.extend_from_slice(&field.type_().oid().to_be_bytes());
            out.extend_from_slice(&(-1i32).to_be_bytes());
            let (start, value) = (out.len(), self.0.iter().find(|(name, _)| *name == field.name()));
            if let Some(IsNull::No) = value.map(|(_, value)| value.to_sql_checked(field.type_(), out)).transpose()? {
                let length = i32::try_from(out.len() - start)?;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        !fields(kind).is_empty()
    }

    to_sql_checked!();
}

impl fmt::Debug for NewRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}
