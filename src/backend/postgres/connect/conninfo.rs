//! libpq's two forms of connection string. The driver's own parser refuses most TLS settings, and
//! does not tell a default from a value that was given.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

pub type Parameters = BTreeMap<String, String>;

/// Gives no reason for a refusal, since any part of a malformed string may belong to the password.
pub fn parse(text: &str) -> Option<Parameters> {
    let url = text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://"));
    let parameters = url.map_or_else(|| parse_pairs(text), parse_url)?;
    // An unescaped `@` spills the rest of a password into these, and errors show them.
    let has_spilled = |key| parameters.get(key).is_some_and(|value| value.contains('@'));
    (!has_spilled("host") && !has_spilled("dbname")).then_some(parameters)
}

/// Parses `[user[:password]@][host[:port],...][/dbname][?key=value&...]`.
fn parse_url(url: &str) -> Option<Parameters> {
    let is_in_query = |before: &str| before.split_once('?').is_some_and(|(_, query)| query.contains('='));
    let (login, rest) = url.split_once('@').filter(|(before, _)| !is_in_query(before)).unwrap_or(("", url));
    let (user, password) = split(login, ':');
    let (rest, query) = split(rest, '?');
    let (servers, dbname) = split(rest, '/');
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Some);
    let query = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let decode_pair = |(key, value)| match (key, value) {
        // libpq accepts this JDBC spelling.
        ("ssl", "true") => Some(("sslmode".into(), "require".into())),
        _ => Some((decode(key)?, decode(value)?)),
    };
    parts.chain(query).map(|pair| pair.and_then(decode_pair)).collect()
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn split_port(server: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else { return Some(split(server, ':')) };
    let (host, rest) = bracketed.split_once(']')?;
    Some((host, if rest.is_empty() { rest } else { rest.strip_prefix(':')? }))
}

/// Parses `key = value key = 'quoted value'`, where a backslash escapes the next character.
fn parse_pairs(mut text: &str) -> Option<Parameters> {
    let mut parameters = Parameters::new();
    while !text.trim_start().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let mut characters = rest.trim_start().chars();
        let is_quoted = characters.as_str().starts_with('\'') && characters.next().is_some();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                None if is_quoted => return None,
                _ => break,
            }
        }
        parameters.insert(key.trim().into(), value);
        text = characters.as_str();
    }
    Some(parameters)
}

/// Writes the parameters as `key='value'` pairs.
pub fn format(parameters: &Parameters) -> String {
    let quote = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
    parameters.iter().map(|(key, value)| format!("{key}='{}' ", quote(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_parameters() {
        for (url, pairs) in [
            ("postgresql://", ""),
            ("postgres://me:a%40b/c'%5C@db/app", r"user=me password='a@b/c\'\\' host=db dbname = app"),
            ("postgresql://a:1,[::1],[::2]:3?ssl=true", "host=a,::1,::2 port=1,,3 sslmode=require"),
            ("postgresql://%2Frun%2Fpg/?user=me@corp&options=-c%20a=b", r"host=/run/pg user=me@corp options=-c\ a=b"),
            ("postgresql://a:1/?port=2&sslcert=", "host=a port=1 port=2 sslcert=''"),
        ] {
            let parameters = parse(url).unwrap();
            assert_eq!(parse(pairs).as_ref(), Some(&parameters));
            assert_eq!(parse(&format(&parameters)), Some(parameters));
        }
    }

    #[test]
    fn malformed_strings_are_refused() {
        let urls = ["me:a@b@db", "me:a@b/c@db", "[::1", "[::1]5432", "db?sslmode", "db/%ff"];
        urls.iter().for_each(|url| assert_eq!(parse(&format!("postgresql://{url}")), None, "{url}"));
        ["db", "password=a b", "password='a"].iter().for_each(|pairs| assert_eq!(parse(pairs), None, "{pairs}"));
    }
}
