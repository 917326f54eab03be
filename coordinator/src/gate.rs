//! Admits the calls whose bearer token has its digest in the store, and allows them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Response},
};
use fieldmark_common::{Digest, Store, access::Scope};
use futures::{Stream, StreamExt, stream::BoxStream};
use tonic::{Code, Status};

use crate::metrics;

/// How long a token is believed before the store is asked again.
const REMEMBERED: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Gate {
    store: Store,
    checked: Arc<Mutex<HashMap<Digest, (Scope, Instant)>>>,
}

/// What the gate knows of an admitted call. It is among the request's extensions.
#[derive(Clone)]
pub struct Pass {
    pub scope: Scope,
    token: Digest,
    gate: Gate,
}

fn refused() -> Status {
    Status::unauthenticated(
        "the call needs a token that the store knows; `fieldmark credentials` makes one",
    )
}

/// Any other method needs [`Scope::Member`].
fn least_scope(path: &str) -> Scope {
    match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
        (
            "fieldmark.v1.LabelService"
            | "fieldmark.v1.PredictService"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection",
            _,
        )
        | ("fieldmark.v1.JobService", "GetJob" | "WatchJob") => Scope::Label,
        ("fieldmark.v1.JobService", _) => Scope::Full,
        _ if path == metrics::PATH => Scope::Full,
        _ => Scope::Member,
    }
}

/// Stands before every service but health, so no message of a stranger's is ever read.
pub async fn guard(State(gate): State<Gate>, mut request: Request, next: Next) -> Response {
    let header = request.headers().get("authorization");
    let token =
        header.and_then(|header| header.as_bytes().strip_prefix(b"Bearer ")).map(Digest::of);
    match gate.admit(token, least_scope(request.uri().path())).await {
        Ok(pass) => {
            request.extensions_mut().insert(pass);
            next.run(request).await
        }
        // gRPC's refusals have the HTTP status 200, which a scraper would take for an empty page.
        Err(refusal) if request.uri().path() == metrics::PATH => match refusal.code() {
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
        .into_response(),
        Err(refusal) => refusal.into_http(),
    }
}

impl Gate {
    pub fn new(store: Store) -> Self {
        Self { store, checked: Arc::default() }
    }

    async fn admit(self, token: Option<Digest>, needed: Scope) -> Result<Pass, Status> {
        let token = token.ok_or_else(refused)?;
        let pass = Pass { scope: self.scope(token).await?.ok_or_else(refused)?, token, gate: self };
        pass.require(needed).map(|()| pass)
    }

    async fn scope(&self, token: Digest) -> Result<Option<Scope>, Status> {
        let checked = || self.checked.lock().expect("no holder panics");
        if let Some(&(scope, when)) = checked().get(&token)
            && when.elapsed() < REMEMBERED
        {
            return Ok(Some(scope));
        }
        let scope = Scope::of(&self.store, &token).await.map_err(|error| {
            // The caller is still a stranger, so the details stay here.
            tracing::warn!("{error}");
            Status::unavailable("the coordinator cannot reach its store")
        })?;
        if let Some(scope) = scope {
            checked().retain(|_, (_, when)| when.elapsed() < REMEMBERED);
            checked().insert(token, (scope, Instant::now()));
        }
        Ok(scope)
    }
}

impl Pass {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get::<Self>().expect("every service is behind the gate").clone()
    }

    pub fn require(&self, needed: Scope) -> Result<(), Status> {
        if self.scope >= needed {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "a token of the scope `{}` does not allow this call",
            self.scope
        )))
    }

    /// Resolves once the token is revoked. A store that does not answer revokes nothing.
    pub async fn revoked(self) -> Status {
        while !matches!(self.gate.scope(self.token).await, Ok(None)) {
            tokio::time::sleep(REMEMBERED).await;
        }
        refused()
    }

    /// Ends `stream` with a refusal if the token is revoked before it ends.
    pub fn limit<T: Send + 'static>(
        self,
        stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        let open = Some((stream.boxed(), Box::pin(self.revoked())));
        let limited = futures::stream::unfold(open, |open| async {
            let (mut stream, mut revoked) = open?;
            tokio::select! {
                item = stream.next() => Some((item?, Some((stream, revoked)))),
                refusal = &mut revoked => Some((Err(refusal), None)),
            }
        });
        limited.boxed()
    }
}
