use std::sync::Arc;

use axum::{Json, Router};
use parking_lot::Mutex;
use praxa_testkit::issuer::SigningKey;
use serde_json::json;

use crate::{MODEL, Rig, with};

#[tokio::test]
async fn a_token_is_held_to_its_issuer_audience_and_algorithm_and_keys_rotate() {
    let (rig, old, new) = (Rig::start(MODEL).await, SigningKey::new("old"), SigningKey::new("new"));
    let published = Arc::new(Mutex::new(old.jwks.clone()));
    let jwks = published.clone();
    let url = praxa_testkit::serve(Router::new().fallback(move || async move { Json(jwks.lock().clone()) })).await;
    let api = rig.another_gateway(&(MODEL.to_owned() + &SigningKey::config(&url))).await;

    let claims = SigningKey::claims(&rig.tenant, "ann", "runs:read admin");
    let status = async |token: String, path: &str| api.with_token(&token).get(path).await.status;
    assert_eq!(status(old.sign(&claims), "/v1/runs").await, 200);
    for wrong in [
        json!({"iss": "other"}),
        json!({"aud": "other"}),
        json!({"exp": 1}),
        json!({"nbf": 9_999_999_999_u64}),
        json!({"sub": null}),
        json!({"app": {"tenant": praxa_testkit::TENANT}}),
    ] {
        assert_eq!(status(old.sign(&with(claims.clone(), wrong.clone())), "/v1/runs").await, 401, "{wrong}");
    }
    let symmetric = jsonwebtoken::encode(
        &Default::default(),
        &claims,
        &jsonwebtoken::EncodingKey::from_secret(old.jwks["keys"][0]["x"].to_string().as_bytes()).unwrap(),
    );
    for token in [symmetric.unwrap(), SigningKey::new("old").sign(&claims), new.sign(&claims)] {
        assert_eq!(status(token, "/v1/runs").await, 401);
    }
    assert_eq!(status(old.sign(&claims), "/v1/keys").await, 403);
    assert_eq!(
        status(old.sign(&with(claims.clone(), json!({"scope": ["admin", "tenant:all"]}))), "/v1/keys").await,
        200
    );

    *published.lock() = new.jwks.clone();
    assert_eq!((status(new.sign(&claims), "/v1/runs").await, status(old.sign(&claims), "/v1/runs").await), (200, 401));
}
