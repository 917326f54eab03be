//! `credentials`: tokens for gRPC clients that have no access to the store.

use std::{io::Write, path::Path};

use anyhow::{Result, anyhow, bail};
use fieldmark_common::{
    Digest, Store,
    access::{Scope, Token},
    layout,
    log::Log,
};
use serde_json::json;

use crate::{args::CredentialsArgs, output::Answer};

/// Enough of a token's digest to name it.
fn id(token: &Digest) -> String {
    format!("{token:.16}")
}

pub async fn credentials(store: &Store, args: CredentialsArgs) -> Result<Answer> {
    if let Some(folder) = args.out {
        return make(store, args.scope, &folder).await;
    }
    let mut tokens = Vec::new();
    for key in store.list(&layout::TOKENS.into()).await? {
        if let Some(token) = key.filename().and_then(|name| name.parse().ok())
            && let Some(scope) =
                Scope::of(store, &token).await?.filter(|&scope| scope != Scope::Member)
        {
            tokens.push((token, scope));
        }
    }
    let Some(revoked) = args.revoke else {
        let listed = Vec::from_iter(
            tokens.iter().map(|(token, scope)| json!({ "id": id(token), "scope": scope })),
        );
        let text =
            tokens.iter().map(|(token, scope)| format!("{}  {scope}\n", id(token))).collect();
        return Ok(Answer::new(json!({ "credentials": listed }), text)
            .then("credentials --out DIR  # or --revoke ID"));
    };
    // The text is not repeated, since it may be the secret itself.
    let (token, _) = tokens
        .iter()
        .find(|(token, _)| id(token) == revoked)
        .ok_or(anyhow!("no token has that id; `fieldmark credentials --list` shows them"))?;
    store.delete(&layout::token(token)).await?;
    Ok(Answer::new(
        json!({ "revoked": revoked }),
        format!("Revoked {revoked}. Its calls end within ten seconds."),
    )
    .then("credentials --list"))
}

async fn make(store: &Store, scope: Scope, folder: &Path) -> Result<Answer> {
    let Some(term) = Log::open(store).await?.ledger().term.clone().filter(|term| !term.embedded)
    else {
        bail!(
            "the store {store} has no standalone coordinator to reach; start one with `fieldmark coordinator --listen HOST:PORT`"
        );
    };
    let token = Token::register(store, scope).await?;
    let write = || -> std::io::Result<_> {
        std::fs::create_dir_all(folder)?;
        for (name, text) in [
            ("address", term.address.as_str()),
            ("ca.pem", &term.certificate),
            ("token", token.secret()),
        ] {
            // A temporary file is its owner's alone from the start.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.persist(folder.join(name))?;
        }
        std::path::absolute(folder.join("ca.pem"))
    };
    let ca_file = match write() {
        Ok(ca_file) => ca_file,
        Err(cause) => {
            token.retire(store).await;
            bail!("cannot write into {}: {cause}", folder.display());
        }
    };
    let id = id(&token.digest());
    let json = json!({ "address": term.address, "token": token.secret(), "ca_file": ca_file.to_string_lossy(), "id": id, "scope": scope });
    let text = format!(
        "Wrote address, token and ca.pem into {}, for the coordinator at {}.",
        folder.display(),
        term.address
    );
    Ok(Answer::new(json, text).then(format!("credentials --revoke {id}  # withdraws the token")))
}
