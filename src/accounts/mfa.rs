//! Second factors: time-based codes, and the recovery codes that stand in for them.

use std::time::Duration;

use jsonwebtoken::get_current_timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use totp_rs::{Builder, Secret};

use super::directory::revoked;
use super::sessions::Device;
use super::{Account, Accounts, Actor, Purpose, check_text, invalid, secret};
use crate::caller::Channel;
use crate::db::{Held, Owner};
use crate::error::{Code, Error, Result};
use crate::value::array_literal;

const LIFETIME: Duration = Duration::from_mins(5);
const FACTORS: usize = 10;
const RECOVERY_CODES: usize = 10;
const TRIES_OF_A_CHALLENGE: u32 = 5;
/// For one account, in a window.
const TRIES: u64 = 10;

/// What somebody who gave the right password gets in place of a session.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Demand {
    pub mfa_token: String,
    factors: Vec<Value>,
}

/// Somebody who has given a password, or has a session.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pending {
    uid: String,
    epoch: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Enrolment {
    friendly_name: Option<String>,
    issuer: Option<String>,
}

#[derive(Deserialize)]
struct Factor {
    id: String,
    name: Option<String>,
    sealed: String,
    is_verified: bool,
    last_step: Option<u64>,
    created_at: String,
}

impl Factor {
    fn to_summary(&self) -> Value {
        json!({ "id": self.id, "factorType": "totp", "friendlyName": self.name })
    }
}

const FACTORS_OF: &str = "SELECT json_build_object('id', id, 'name', friendly_name, 'sealed', secret_encrypted, 'is_verified', verified, \
    'last_step', last_used_counter, 'created_at', rebase.iso(created_at)) FROM rebase.mfa_factors WHERE uid = $1 ORDER BY created_at";

impl Accounts {
    pub async fn second_factor_demand(&self, account: &Account) -> Result<Option<Demand>> {
        let factors: Vec<Factor> = self.store.rows(FACTORS_OF, &[&account.uid]).await?;
        let factors: Vec<_> =
            factors.iter().filter(|factor| factor.is_verified).map(Factor::to_summary).collect();
        if factors.is_empty() {
            return Ok(None);
        }
        let pending = Pending { uid: account.uid.clone(), epoch: account.epoch.clone() };
        Ok(Some(Demand {
            mfa_token: self.settings.signer.sign(Purpose::SecondFactor, &pending, LIFETIME)?.0,
            factors,
        }))
    }

    /// The holder of an `mfaToken`, or of a session.
    pub async fn pending(&self, token: &str) -> Result<Pending> {
        if let Some((pending, _)) = self.settings.signer.verify(Purpose::SecondFactor, token) {
            return Ok(pending);
        }
        let (Account { uid, epoch, .. }, _) =
            self.verify(token, Channel::App).await?.own_account().await?;
        Ok(Pending { uid, epoch })
    }

    pub async fn challenge(
        &self,
        pending: &Pending,
        factor_id: &str,
        device: &Device,
    ) -> Result<Value> {
        let (_, held, _) = self.hold(&pending.uid, &pending.epoch).await?;
        let factors: Vec<Factor> = held.owner().rows(FACTORS_OF, &[&pending.uid]).await?;
        if !find(&factors, factor_id)?.is_verified {
            return Err(Code::FactorNotVerified
                .because("This factor was never verified. Finish enrolling it first."));
        }
        let creating = "INSERT INTO rebase.mfa_challenges (factor_id, ip_address, expires_at) VALUES ($1, $2, now() + make_interval(secs => $3)) \
            RETURNING json_build_object('challengeId', id, 'factorId', factor_id, 'expiresAt', rebase.iso(expires_at))";
        let challenge = held
            .owner()
            .json(
                creating,
                &[factor_id, &device.address.to_string(), &LIFETIME.as_secs().to_string()],
            )
            .await?;
        held.commit().await.map(|()| challenge)
    }

    pub async fn answer_challenge(
        &self,
        pending: &Pending,
        challenge_id: &str,
        code: &str,
        device: &Device,
    ) -> Result<Value> {
        // The try is counted first, and apart, so that a wrong code cannot undo the count.
        let trying = "UPDATE rebase.mfa_challenges c SET attempts = attempts + 1 FROM rebase.mfa_factors f \
            WHERE c.id::text = $1 AND f.id = c.factor_id AND f.uid = $2 AND c.verified_at IS NULL AND c.expires_at > now() \
            RETURNING json_build_array(f.id, c.attempts)";
        let found: Option<(String, u32)> = self.one(trying, &[challenge_id, &pending.uid]).await?;
        let (factor_id, tries) = found.ok_or_else(|| {
            Code::InvalidChallenge
                .because("This challenge is unknown, answered or expired. Start another.")
        })?;
        if tries > TRIES_OF_A_CHALLENGE {
            return Err(
                Code::ChallengeExhausted.because("Too many wrong codes. Start another challenge.")
            );
        }
        let (held, account) = self.check_code(pending, Some(&factor_id), code).await?;
        held.owner()
            .run(
                "UPDATE rebase.mfa_challenges SET verified_at = now() WHERE id = $1",
                &[challenge_id],
            )
            .await?;
        self.open_session(held, &account, true, device).await
    }

    /// Spends a recovery code, or a code of one factor or of any, in the transaction that it returns.
    pub async fn check_code(
        &self,
        pending: &Pending,
        factor_id: Option<&str>,
        code: &str,
    ) -> Result<(Held, Account)> {
        self.limit("code", &pending.uid, TRIES).await?;
        let (_, held, account) = self.hold(&pending.uid, &pending.epoch).await?;
        let owner = held.owner();
        let factors: Vec<Factor> = owner.rows(FACTORS_OF, &[&account.uid]).await?;
        let spending = "UPDATE rebase.recovery_codes SET used_at = now() WHERE uid = $1 AND code_hash = $2 AND used_at IS NULL RETURNING 'true'::json";
        let mut is_right = !owner
            .rows::<bool>(spending, &[&account.uid, &secret::hash(&bare(code))])
            .await?
            .is_empty();
        for factor in factors
            .iter()
            .filter(|factor| factor.is_verified && factor_id.is_none_or(|id| id == factor.id))
        {
            is_right = is_right || self.spend_step(&owner, factor, code).await?;
        }
        if is_right { Ok((held, account)) } else { Err(wrong_code()) }
    }

    /// Whether the code is right, and later than the last one that was used.
    async fn spend_step(&self, owner: &Owner<'_>, factor: &Factor, code: &str) -> Result<bool> {
        let text = secret::unseal(&self.settings.sealing_keys, &factor.sealed);
        let totp = text.and_then(|text| Builder::new().with_secret(Secret::try_from_base32(text).ok()?).build().ok()).ok_or_else(|| {
            Code::InternalError.because("A second factor cannot be decrypted. Put its key in MFA_ENCRYPTION_KEY_PREVIOUS.")
        })?;
        let Some(step) = totp
            .check(&bare(code), get_current_timestamp())
            .filter(|step| Some(*step) > factor.last_step)
        else {
            return Ok(false);
        };
        let spending = "UPDATE rebase.mfa_factors SET last_used_counter = $2, verified = true, updated_at = now() WHERE id = $1";
        owner.run(spending, &[&factor.id, &step.to_string()]).await.map(|()| true)
    }
}

impl Actor {
    pub async fn factors(&self) -> Result<Value> {
        let describe = |factor: &Factor| {
            let mut summary = factor.to_summary();
            (summary["verified"], summary["createdAt"]) =
                (factor.is_verified.into(), factor.created_at.as_str().into());
            summary
        };
        let factors: Vec<Factor> = self.accounts.store.rows(FACTORS_OF, &[self.uid()]).await?;
        Ok(json!({ "factors": factors.iter().map(describe).collect::<Value>() }))
    }

    /// The factor counts once it is verified. Only the first comes with recovery codes.
    pub async fn enrol(&self, Enrolment { friendly_name, issuer }: Enrolment) -> Result<Value> {
        check_text("friendlyName", friendly_name.as_deref(), 100)?;
        check_text("issuer", issuer.as_deref(), 100)?;
        let ((held, account, factors), settings) =
            (self.hold_factors().await?, &self.accounts.settings);
        let verified = factors.iter().filter(|factor| factor.is_verified).count();
        if verified >= FACTORS {
            return Err(invalid(format!(
                "An account has at most {FACTORS} factors. Remove one first."
            )));
        }
        let label = |text: &str| text.replace(':', " ");
        let totp = Builder::new()
            .with_secret(Secret::new_stack(secret::random()))
            .with_issuer(Some(label(issuer.as_ref().unwrap_or(&settings.app_name))))
            .with_account_name(label(&account.email))
            .build_noncompliant();
        let (text, uri) =
            (totp.secret().to_base32(), totp.to_url().map_err(|cause| invalid(cause.to_string()))?);
        let sealed = secret::seal(&settings.sealing_keys, &text).ok_or_else(revoked)?;

        let owner = held.owner();
        owner
            .run("DELETE FROM rebase.mfa_factors WHERE uid = $1 AND NOT verified", &[&account.uid])
            .await?;
        let creating = "INSERT INTO rebase.mfa_factors (uid, factor_type, secret_encrypted, friendly_name) VALUES ($1, 'totp', $2, nullif($3, '')) \
            RETURNING json_build_object('id', id, 'factorType', factor_type, 'friendlyName', friendly_name)";
        let factor: Value = owner
            .json(creating, &[&account.uid, &sealed, &friendly_name.unwrap_or_default()])
            .await?;
        let codes =
            if verified == 0 { replace_codes(&owner, &account.uid).await? } else { Vec::new() };
        held.commit().await?;
        Ok(
            json!({ "factor": factor, "totp": { "secret": text, "uri": uri, "qrUri": uri }, "recoveryCodes": codes }),
        )
    }

    pub async fn verify_factor(&self, id: &str, code: &str) -> Result<()> {
        self.accounts.limit("code", self.uid(), TRIES).await?;
        let factors: Vec<Factor> = self.accounts.store.rows(FACTORS_OF, &[self.uid()]).await?;
        if find(&factors, id)?.is_verified {
            return Err(Code::AlreadyVerified.because("This factor is verified already."));
        }
        let (held, _, factors) = self.hold_factors().await?;
        if !self.accounts.spend_step(&held.owner(), find(&factors, id)?, code).await? {
            return Err(wrong_code());
        }
        held.commit().await
    }

    pub async fn remove_factor(&self, id: &str) -> Result<()> {
        let (held, account, factors) = self.hold_factors().await?;
        held.owner()
            .run("DELETE FROM rebase.mfa_factors WHERE id = $1", &[&find(&factors, id)?.id])
            .await?;
        if factors.iter().all(|factor| factor.id == id || !factor.is_verified) {
            held.owner()
                .run(include_str!("../../sql/accounts/drop_factors.sql"), &[&account.uid])
                .await?;
        }
        held.commit().await
    }

    pub async fn renew_recovery_codes(&self) -> Result<Value> {
        let (held, account, factors) = self.hold_factors().await?;
        if !factors.iter().any(|factor| factor.is_verified) {
            return Err(
                Code::MfaNotEnrolled.because("This account has no second factor. Enrol one first.")
            );
        }
        let codes = replace_codes(&held.owner(), &account.uid).await?;
        held.commit().await.map(|()| json!({ "recoveryCodes": codes }))
    }

    /// Holds the account of a person who has given every factor that it has.
    pub async fn hold_assured(&self) -> Result<(Held, Account)> {
        self.hold_factors().await.map(|(held, account, _)| (held, account))
    }

    async fn hold_factors(&self) -> Result<(Held, Account, Vec<Factor>)> {
        let (account, has_second_factor) = self.own_account().await?;
        let (_, held, account) = self.accounts.hold(&account.uid, &account.epoch).await?;
        let factors: Vec<Factor> = held.owner().rows(FACTORS_OF, &[&account.uid]).await?;
        if !has_second_factor && factors.iter().any(|factor| factor.is_verified) {
            return Err(Code::Aal2Required.because(
                "This needs the second factor. Answer a challenge, and use that session.",
            ));
        }
        Ok((held, account, factors))
    }
}

async fn replace_codes(owner: &Owner<'_>, uid: &str) -> Result<Vec<String>> {
    let codes = [(); RECOVERY_CODES].map(|()| secret::random_hex(5).to_uppercase());
    owner.run("DELETE FROM rebase.recovery_codes WHERE uid = $1", &[uid]).await?;
    let hashes = array_literal(codes.iter().map(|code| secret::hash(code)));
    owner
        .run(
            "INSERT INTO rebase.recovery_codes (uid, code_hash) SELECT $1, unnest($2::text[])",
            &[uid, &hashes],
        )
        .await?;
    Ok(codes.iter().map(|code| format!("{}-{}", &code[..5], &code[5..])).collect())
}

fn find<'a>(factors: &'a [Factor], id: &str) -> Result<&'a Factor> {
    factors
        .iter()
        .find(|factor| factor.id == id)
        .ok_or_else(|| Code::NotFound.because("This account has no such factor."))
}

/// A code without the spaces and dashes that people type.
fn bare(code: &str) -> String {
    code.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_uppercase()
}

fn wrong_code() -> Error {
    Code::InvalidCode.because("The code is wrong, or was used already.")
}
