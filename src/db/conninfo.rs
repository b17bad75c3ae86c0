//! libpq's two forms of connection string, as keywords and values.
//!
//! tokio-postgres has a parser, but it refuses `sslrootcert` and half of the `sslmode` values. No
//! message here quotes the string, as any piece of a malformed one may be the password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

pub(super) type Keywords = BTreeMap<String, String>;

const ENCODING_ADVICE: &str = "If the user name or password holds any of @ / ? # % or a \
    space, percent-encode it (%40 %2F %3F %23 %25 %20), or use the form: host=... password='...'";

pub(super) fn parse(text: &str) -> Result<Keywords> {
    match Url::split(text) {
        Some(url) if ["postgres", "postgresql"].contains(&&*url.scheme.to_lowercase()) => {
            parse_url(&url).with_context(|| format!("The URL is malformed. {ENCODING_ADVICE}"))
        }
        Some(_) => bail!("The URL must start with postgres:// or postgresql://"),
        None => parse_pairs(text.trim()),
    }
}

/// The parts of the URL form, still encoded. It may list several hosts, which no general parser takes.
struct Url<'t> {
    scheme: &'t str,
    credentials: Option<&'t str>,
    hosts: &'t str,
    database: &'t str,
    query: &'t str,
}

impl<'t> Url<'t> {
    fn split(text: &'t str) -> Option<Self> {
        let is_word =
            |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+:".contains(c));
        let (scheme, rest) = text.trim().split_once("://").filter(|(scheme, _)| is_word(scheme))?;
        let (credentials, place) =
            rest.split_once('@').filter(|(head, _)| !head.contains('/')).unzip();
        let rest = place.unwrap_or(rest);
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
        Some(Self { scheme, credentials, hosts, database, query })
    }

    fn parameters(&self) -> impl Iterator<Item = &'t str> {
        self.query.split('&').filter(|pair| !pair.is_empty())
    }
}

fn parse_url(url: &Url<'_>) -> Result<Keywords> {
    let mut keywords = Keywords::new();
    let mut set = |key: &str, value: String| {
        if !value.is_empty() {
            keywords.insert(key.to_owned(), value);
        }
    };
    let credentials = url.credentials.unwrap_or_default();
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    set("user", decode(user)?);
    set("password", decode(password)?);

    ensure!(
        !url.hosts.contains('@') && !url.database.contains('@'),
        "there is an @ where the host or database should be"
    );
    set("dbname", decode(url.database)?);

    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for endpoint in url.hosts.split(',') {
        let (host, port) = match endpoint.strip_prefix('[') {
            Some(bracketed) => {
                let (host, after) =
                    bracketed.split_once(']').context("an IPv6 address has no closing ]")?;
                (host, after.strip_prefix(':').unwrap_or(after))
            }
            None => endpoint.split_once(':').unwrap_or((endpoint, "")),
        };
        ensure!(port.bytes().all(|byte| byte.is_ascii_digit()), "the port is not a number");
        hosts.push(decode(host)?);
        ports.push(port);
    }
    set("host", hosts.join(","));
    set("port", ports.join(","));

    for pair in url.parameters() {
        let (key, value) = pair.split_once('=').context("a parameter has no =")?;
        // Anywhere else, an @ is more likely the end of a raw password that held a `?`.
        let may_hold_at = ["user", "password", "options", "application_name"].contains(&key);
        ensure!(may_hold_at || !pair.contains('@'), "there is an @ in a parameter");
        keywords.insert(decode(key)?, decode(value)?);
    }
    Ok(keywords)
}

fn decode(text: &str) -> Result<String> {
    let is_escape = |after: &str| {
        after.as_bytes().first_chunk::<2>().is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit))
    };
    ensure!(text.split('%').skip(1).all(is_escape), "a % is not followed by two hex digits");
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    Ok(decoded.context("a percent-encoded part is not text")?.into_owned())
}

fn parse_pairs(text: &str) -> Result<Keywords> {
    let mut keywords = Keywords::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (key, after) = rest
            .split_once('=')
            .map(|(key, after)| (key.trim_end(), after.trim_start()))
            .filter(|(key, _)| {
                !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
            })
            .context(
                "It is neither a postgres:// URL nor key=value pairs. In pairs, put a value that \
                 holds a space in single quotes",
            )?;
        let (value, after) = take_value(after)?;
        keywords.insert(key.to_owned(), value);
        rest = after.trim_start();
    }
    Ok(keywords)
}

fn take_value(text: &str) -> Result<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if quoted.is_some() => bail!("A value has no closing quote"),
            Some('\'') if quoted.is_some() => break,
            Some(space) if quoted.is_none() && space.is_ascii_whitespace() => break,
            None => break,
            Some('\\') => value.extend(characters.next()),
            Some(other) => value.push(other),
        }
    }
    Ok((value, characters.as_str()))
}

/// The same connection string for another database, whose name must need no encoding.
pub(crate) fn on_database(text: &str, name: &str) -> String {
    let Some(url) = Url::split(text) else {
        // Were it only appended, an empty value before it would take it in.
        let mut keywords = parse(text).unwrap_or_default();
        keywords.insert("dbname".to_owned(), name.to_owned());
        return keywords
            .iter()
            .map(|(key, value)| pair(key, value))
            .collect::<String>()
            .trim_end()
            .to_owned();
    };
    let is_kept = |pair: &&str| decode(pair).is_ok_and(|pair| !pair.starts_with("dbname="));
    let query = url.parameters().filter(is_kept).collect::<Vec<_>>().join("&");
    let separator = if query.is_empty() { "" } else { "?" };
    let credentials = url.credentials.map_or_default(|given| format!("{given}@"));
    format!("{}://{credentials}{}/{name}{separator}{query}", url.scheme, url.hosts)
}

/// Spells a pair so that [`parse`], and tokio-postgres, read it back.
pub(super) fn pair(key: &str, value: &str) -> String {
    format!("{key}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"))
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> String {
        parse(text)
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn reads_each_form_in_the_libpq_manual() {
        for (text, expected) in [
            ("postgresql://", ""),
            ("postgresql://localhost:5433", "host=localhost port=5433"),
            (
                "postgres://u:p@h/d?connect_timeout=10",
                "connect_timeout=10 dbname=d host=h password=p user=u",
            ),
            ("postgresql:///d?host=/run/pg&port=5433", "dbname=d host=/run/pg port=5433"),
            ("postgresql://%2Frun%2Fpg/d", "dbname=d host=/run/pg"),
            ("postgresql://[2001:db8::1234]:1/d", "dbname=d host=2001:db8::1234 port=1"),
            ("postgresql://a:1,b/d", "dbname=d host=a,b port=1,"),
            ("postgresql://a/d?host=b&options=-c%20x.y%3D1", "dbname=d host=b options=-c x.y=1"),
            (" host = h  password='a \\'b' user=x\\ y\r\n", "host=h password=a 'b user=x y"),
            ("password=a://b", "password=a://b"),
        ] {
            assert_eq!(pairs(text), expected, "{text}");
        }
    }

    #[test]
    fn only_the_database_changes_for_a_branch() {
        for text in [
            "postgres://u:p?@h:1/d?sslmode=require",
            "postgres://h?dbname=d",
            "postgres://",
            "host=h dbname=d",
            "host=h dbname=d user=",
            "postgres://h?%64bname=d",
        ] {
            let mut expected = parse(text).unwrap();
            expected.insert("dbname".to_owned(), "rb_x".to_owned());
            assert_eq!(parse(&on_database(text, "rb_x")).unwrap(), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn any_password_survives_both_forms(password in "[^\0]{1,20}") {
            let url = format!("postgres://u:{}@h/d", utf8_percent_encode(&password, NON_ALPHANUMERIC));
            prop_assert_eq!(&parse(&url).unwrap()["password"], &password);
            prop_assert_eq!(&parse(&pair("password", &password)).unwrap()["password"], &password);
        }

        #[test]
        fn a_raw_password_is_never_shown(before in "[@/?#%:=&, \\[]{0,3}", after in "[@/?#%:=&, \\[]{0,3}") {
            let shown = match crate::Address::parse(&format!("postgres://u:x{before}secret{after}y@h/d")) {
                Ok(address) => format!("{address} {address:?}"),
                Err(error) => format!("{error:#}"),
            };
            prop_assert!(!shown.contains("secret"), "{}", shown);
        }
    }
}
