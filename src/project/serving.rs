//! The settings of accounts and of the HTTP server.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use url::{Origin, Url};

use super::Project;
use crate::accounts::{self, Accounts, Mailer, OutsideIssuer, Registration, Signer, Smtp};
use crate::backend::Backend;
use crate::branches::Branches;
use crate::caller::Caller;
use crate::dev::DevSecrets;
use crate::error::Code;
use crate::fetch::is_loopback;
use crate::http::{self, Server};
use crate::oauth::OAuth;
use crate::scope::ADMIN_PLANE;

const SECRET_CHARS: usize = 32;

impl Project {
    /// What administration needs, in a process that signs nobody in.
    pub fn account_settings(&self) -> accounts::Settings {
        let mailer =
            self.url("REBASE_PUBLIC_URL").and_then(|public| self.mailer(public.as_ref(), false));
        let usual = accounts::Settings::default();
        accounts::Settings {
            mailer: mailer.map_err(|error| Code::EmailNotConfigured.because(format!("{error:#}."))),
            app_name: self.value("APP_NAME").ok().flatten().unwrap_or(usual.app_name.clone()),
            default_role: self.value("AUTH_DEFAULT_ROLE").ok().flatten(),
            rate_limit: self
                .number("REBASE_RATE_LIMIT", u32::MAX)
                .ok()
                .flatten()
                .map_or(usual.rate_limit, u64::from),
            ..usual
        }
    }

    pub fn port(&self) -> Result<Option<u16>> {
        self.value("PORT")?
            .map(|text| text.parse().ok().context("PORT must be a number from 0 to 65535"))
            .transpose()
    }

    pub fn schedules_cron(&self) -> Result<bool> {
        Ok(self.flag("REBASE_CRON_SCHEDULER")?.unwrap_or(true))
    }

    pub fn log_level(&self) -> Result<tracing::Level> {
        self.value("LOG_LEVEL")?.map_or(Ok(tracing::Level::INFO), |text| {
            text.parse().ok().context("LOG_LEVEL must be error, warn, info or debug")
        })
    }

    /// The server, with its database ready. `dev_port` is given under `rebase dev`.
    pub async fn server(
        &self,
        branches: Branches,
        dev_port: Option<u16>,
    ) -> Result<(Arc<Server>, Arc<Backend>)> {
        let on_this_machine =
            dev_port.and_then(|port| Url::parse(&format!("http://localhost:{port}")).ok());
        let settings = http::Settings {
            is_development: dev_port.is_some(),
            public_url: self.url("REBASE_PUBLIC_URL")?.or(on_this_machine),
            requires_credential: self.flag("AUTH_REQUIRE")?.unwrap_or(true),
            cors_origins: self.origins("CORS_ORIGINS")?,
            trusted_proxies: self.list(
                "REBASE_TRUSTED_PROXIES",
                "addresses or networks, such as 10.0.0.0/8",
                |text| {
                    text.parse()
                        .ok()
                        .or_else(|| text.parse::<std::net::IpAddr>().ok().map(Into::into))
                },
            )?,
            address_allowance: self
                .number("REBASE_RATE_LIMIT_ADDRESS_FACTOR", 1_000_000)?
                .unwrap_or(1)
                .into(),
        };
        let issuer = match (self.flag("REBASE_MCP_ENABLED")?, &settings.public_url) {
            (Some(true), Some(url)) if url.scheme() == "https" || is_loopback(url) => {
                Ok(url.origin().ascii_serialization())
            }
            (Some(true), Some(_)) => Err("REBASE_PUBLIC_URL is not https"),
            (Some(true), None) => Err("REBASE_PUBLIC_URL is not set"),
            _ => Err("REBASE_MCP_ENABLED is not true"),
        };
        let resource = issuer.as_ref().ok().map(|issuer| format!("{issuer}/mcp"));
        let accounts =
            Accounts::new(branches.main.clone(), self.sign_in_settings(&settings, resource)?);
        let (is_registration_open, trusted_origins) = (
            self.flag("REBASE_MCP_OPEN_REGISTRATION")?.unwrap_or(true),
            self.origins("REBASE_MCP_TRUSTED_CLIENT_ORIGINS")?,
        );
        self.prepare(&accounts).await?;
        match &issuer {
            Ok(issuer) => tracing::info!("/mcp is served at {issuer}/mcp"),
            Err(reason) => tracing::info!("/mcp is off, because {reason}"),
        }
        let oauth = issuer.ok().map(|issuer| OAuth {
            accounts: accounts.clone(),
            issuer,
            is_registration_open,
            trusted_origins,
        });
        let backend = Backend::new(accounts, branches, self.storage(dev_port.is_none()));
        Ok((Server::new(settings, Arc::clone(&backend), oauth), backend))
    }

    async fn prepare(&self, accounts: &Accounts) -> Result<()> {
        let directory = accounts.provide().await?;
        accounts.engine.require_setup().await?;
        if let Some(role) = &accounts.settings.default_role {
            let scopes = directory.rights.of_roles(Caller::service().with_roles([role])?.roles());
            ensure!(
                ADMIN_PLANE.iter().all(|(scope, _)| !scopes.holds(scope)),
                "AUTH_DEFAULT_ROLE is a role that administers, and every stranger would get it. Choose another"
            );
        }
        match (self.value("REBASE_ADMIN_EMAIL")?, self.value("REBASE_ADMIN_PASSWORD")?) {
            (Some(email), Some(password)) => {
                if accounts
                    .found_admin(&email, &password)
                    .await
                    .context("REBASE_ADMIN_EMAIL and REBASE_ADMIN_PASSWORD cannot be used")?
                {
                    tracing::info!("The first admin was created");
                }
                Ok(())
            }
            (None, None) => Ok(()),
            _ => bail!("Set both REBASE_ADMIN_EMAIL and REBASE_ADMIN_PASSWORD, or neither"),
        }
    }

    fn sign_in_settings(
        &self,
        server: &http::Settings,
        resource: Option<String>,
    ) -> Result<accounts::Settings> {
        let (mut jwt_secret, mut service_key) =
            (self.secret("JWT_SECRET")?, self.secret("REBASE_SERVICE_KEY")?);
        if server.is_development && (jwt_secret.is_none() || service_key.is_none()) {
            let made_up = DevSecrets::of(&self.directory)?;
            jwt_secret.get_or_insert(made_up.jwt_secret);
            service_key.get_or_insert(made_up.service_key);
        }
        let jwt_secret =
            jwt_secret.context("JWT_SECRET is not set. Make one with `openssl rand -hex 32`")?;
        let older = self.list("MFA_ENCRYPTION_KEY_PREVIOUS", "keys", |key| Some(key.to_owned()))?;
        let is_forbidden = self.flag("DISABLE_SELF_REGISTRATION")? == Some(true);
        let usual = accounts::Settings::default();
        Ok(accounts::Settings {
            service_key,
            sealing_keys: self
                .secret("MFA_ENCRYPTION_KEY")?
                .into_iter()
                .chain([jwt_secret.clone()])
                .chain(older)
                .collect(),
            signer: Signer::new(jwt_secret),
            access_lifetime: self
                .duration("JWT_ACCESS_EXPIRES_IN")?
                .unwrap_or(usual.access_lifetime),
            refresh_lifetime: self
                .duration("JWT_REFRESH_EXPIRES_IN")?
                .unwrap_or(usual.refresh_lifetime),
            reuse_ends_session: self
                .is_second_of("AUTH_REFRESH_TOKEN_REUSE", ["reject", "revoke-session"])?,
            registration: match self.flag("ALLOW_REGISTRATION")? {
                _ if is_forbidden => Registration::Forbidden,
                Some(true) => Registration::Open,
                _ => Registration::Closed,
            },
            allows_guests: self.flag("ALLOW_ANONYMOUS")? == Some(true) && !is_forbidden,
            default_role: self.value("AUTH_DEFAULT_ROLE")?,
            app_name: self.value("APP_NAME")?.unwrap_or(usual.app_name),
            mailer: Ok(self.mailer(server.public_url.as_ref(), server.is_development)?),
            outside_issuer: resource
                .as_deref()
                .map(|resource| self.outside_issuer(resource))
                .transpose()?
                .flatten(),
            resource,
            rate_limit: self
                .number("REBASE_RATE_LIMIT", u32::MAX)?
                .map_or(usual.rate_limit, u64::from),
            shares_limits: !self.is_second_of("REBASE_RATE_LIMIT_STORE", ["sql", "memory"])?,
        })
    }

    fn mailer(&self, public_url: Option<&Url>, keeps_mail: bool) -> Result<Mailer> {
        let site = self
            .url("FRONTEND_URL")?
            .map(String::from)
            .or(public_url.map(|url| url.origin().ascii_serialization()));
        let site = site.map(|site| site.trim_end_matches('/').to_owned());
        let Some(host) = self.value("SMTP_HOST")? else {
            return Ok(site
                .filter(|_| keeps_mail)
                .map_or(Mailer::Absent, |site| Mailer::Outbox(Mutex::default(), site)));
        };
        let port =
            self.number("SMTP_PORT", u16::MAX.into())?.and_then(|port| u16::try_from(port).ok());
        let is_secure = self.flag("SMTP_SECURE")?.unwrap_or(port == Some(465));
        let from = self.value("SMTP_FROM")?.and_then(|from| from.parse().ok());
        let smtp = Smtp {
            host,
            port: port.unwrap_or(if is_secure { 465 } else { 587 }),
            is_secure,
            login: self.value("SMTP_USER")?.zip(Some(self.value("SMTP_PASS")?.unwrap_or_default())),
            from: from
                .context("SMTP_FROM must be an address, such as 'Shop <no-reply@example.com>'")?,
        };
        Ok(Mailer::Smtp(
            Box::new(smtp),
            site.context("Mail needs FRONTEND_URL or REBASE_PUBLIC_URL for its links")?,
        ))
    }

    fn outside_issuer(&self, resource: &str) -> Result<Option<OutsideIssuer>> {
        let (name, jwks_url) = match (
            self.value("REBASE_MCP_ISSUER")?,
            self.url("REBASE_MCP_JWKS_URL")?,
        ) {
            (Some(name), Some(url)) if url.scheme() == "https" || is_loopback(&url) => (name, url),
            (None, None) => return Ok(None),
            _ => bail!(
                "Set both REBASE_MCP_ISSUER and REBASE_MCP_JWKS_URL, which must be https, or neither"
            ),
        };
        Ok(Some(OutsideIssuer {
            name,
            jwks_url,
            audience: self.value("REBASE_MCP_AUDIENCE")?.unwrap_or(resource.to_owned()),
            uid_claim: self.value("REBASE_MCP_UID_CLAIM")?.unwrap_or("sub".to_owned()),
            roles_claim: self.value("REBASE_MCP_ROLES_CLAIM")?,
            keys: tokio::sync::Mutex::default(),
        }))
    }

    pub(super) fn secret(&self, name: &str) -> Result<Option<String>> {
        let Some(secret) = self.value(name)? else { return Ok(None) };
        let letters: String =
            secret.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
        let is_placeholder = [
            "changeme",
            "changethis",
            "replaceme",
            "yoursecret",
            "yourjwt",
            "supersecret",
            "example",
        ]
        .iter()
        .any(|words| letters.contains(words));
        ensure!(
            secret.chars().count() >= SECRET_CHARS
                && secret.chars().collect::<HashSet<_>>().len() >= 8
                && !is_placeholder,
            "{name} is too weak: it needs {SECRET_CHARS} random characters or more. Make one with `openssl rand -hex 32`"
        );
        Ok(Some(secret))
    }

    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>> {
        let read = |text: String| match text.to_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => bail!("{name} must be true or false"),
        };
        self.value(name)?.map(read).transpose()
    }

    fn is_second_of(&self, name: &str, [usual, other]: [&str; 2]) -> Result<bool> {
        let word = self.value(name)?.map_or(usual.to_owned(), |word| word.to_lowercase());
        ensure!(word == usual || word == other, "{name} must be {usual} or {other}");
        Ok(word == other)
    }

    fn duration(&self, name: &str) -> Result<Option<Duration>> {
        let is_sensible = |duration: &Duration| {
            (Duration::from_secs(1)..Duration::from_hours(100 * 365 * 24)).contains(duration)
        };
        let read = |text: String| {
            humantime::parse_duration(&text)
                .ok()
                .filter(is_sensible)
                .with_context(|| format!("{name} must be a time with its unit, such as 15m or 30d"))
        };
        self.value(name)?.map(read).transpose()
    }

    pub(super) fn url(&self, name: &str) -> Result<Option<Url>> {
        self.value(name)?
            .map(|text| {
                web_url(&text).with_context(|| {
                    format!("{name} must be a URL, such as https://app.example.com")
                })
            })
            .transpose()
    }

    fn origins(&self, name: &str) -> Result<Vec<Origin>> {
        self.list(name, "origins, such as https://app.example.com", |text| {
            Some(web_url(text)?.origin())
        })
    }

    fn list<T>(&self, name: &str, what: &str, read: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let text = self.value(name)?.unwrap_or_default();
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items
            .map(read)
            .collect::<Option<_>>()
            .with_context(|| format!("{name} must be {what}, joined by commas"))
    }
}

pub(super) fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["https", "http"].contains(&url.scheme()))
}
