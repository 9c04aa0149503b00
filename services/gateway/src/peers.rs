//! The other services.

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use praxa_contract::{Problem, budget::BudgetQuery, call::ClaimedCall};
use praxa_proto::api::{
    ClaimCallsRequest, Document, approval_service_client::ApprovalServiceClient,
    audit_service_client::AuditServiceClient, billing_service_client::BillingServiceClient,
    collector_service_client::CollectorServiceClient, scheduler_service_client::SchedulerServiceClient,
    webhook_service_client::WebhookServiceClient,
};
use praxa_service::{
    Environment, Failure, Result,
    grpc::{self, Answer, MAX_MESSAGE_BYTES, Peer},
};

use crate::principal::Principal;

#[derive(Clone)]
pub struct Peers {
    approval: Peer,
    billing: Peer,
    collector: Peer,
    scheduler: Peer,
    webhooks: Peer,
}

impl Peers {
    pub fn new(environment: &Environment) -> anyhow::Result<Self> {
        Ok(Self {
            approval: grpc::peer(environment, "PRAXA_APPROVAL_URL")?,
            billing: grpc::peer(environment, "PRAXA_BILLING_URL")?,
            collector: grpc::peer(environment, "PRAXA_COLLECTOR_URL")?,
            scheduler: grpc::peer(environment, "PRAXA_SCHEDULER_URL")?,
            webhooks: grpc::peer(environment, "PRAXA_WEBHOOK_DISPATCHER_URL")?,
        })
    }

    pub fn approval(&self) -> ApprovalServiceClient<Peer> {
        ApprovalServiceClient::new(self.approval.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn billing(&self) -> BillingServiceClient<Peer> {
        BillingServiceClient::new(self.billing.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn collector(&self) -> CollectorServiceClient<Peer> {
        CollectorServiceClient::new(self.collector.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn scheduler(&self) -> SchedulerServiceClient<Peer> {
        SchedulerServiceClient::new(self.scheduler.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn webhooks(&self) -> WebhookServiceClient<Peer> {
        WebhookServiceClient::new(self.webhooks.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn claim_calls(&self, request: ClaimCallsRequest) -> Result<Vec<ClaimedCall>> {
        read(self.approval().claim_calls(request).await)
    }

    /// For something that is being bound to a budget. `path` is where the request names it.
    pub async fn check_budget(&self, principal: &Principal, path: &str, id: Option<&str>) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        match self.billing().get_budget(principal.put(id, BudgetQuery::default())).await.map_err(Failure::from) {
            Err(failure) if failure.0.status == 404 => {
                Err(Problem::invalid_field(path, format!("there is no budget {id}")).into())
            }
            found => found.map(drop),
        }
    }

    /// Every service that keeps part of the audit trail.
    pub fn audit_trails(&self) -> Vec<AuditServiceClient<Peer>> {
        let client = |peer: &Peer| AuditServiceClient::new(peer.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        [&self.approval, &self.billing, &self.collector, &self.scheduler, &self.webhooks].map(client).into()
    }
}

pub fn read<T: serde::de::DeserializeOwned>(answer: Answer<Document>) -> Result<T> {
    Ok(serde_json::from_str(&answer?.into_inner().json)?)
}

/// Passes on a body that another service made.
pub fn relay(answer: Answer<Document>) -> Result<Response> {
    Ok(([(CONTENT_TYPE, "application/json")], answer?.into_inner().json).into_response())
}
