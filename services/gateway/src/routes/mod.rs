//! The handlers. Each declares its path, its scope and its shapes in one place.

mod admin;
mod admin_runs;
mod approvals;
mod audit;
mod batches;
mod budgets;
mod calls;
mod collections;
mod connections;
mod definitions;
mod drafts;
mod erase;
mod evals;
mod execute;
mod files;
mod forks;
mod ingest;
mod keys;
mod mcp;
mod memories;
mod messages;
mod openai;
mod policy;
mod provider_keys;
pub mod runs;
mod schedules;
mod sign_in;
mod steps;
mod telemetry;
mod tools;
mod usage;
mod webhooks;

use std::sync::Arc;

use utoipa_axum::{router::OpenApiRouter, routes};

use crate::Gateway;

pub fn all() -> OpenApiRouter<Arc<Gateway>> {
    OpenApiRouter::new()
        .routes(routes!(execute::execute))
        .routes(routes!(execute::chat))
        .routes(routes!(calls::create_call))
        .routes(routes!(calls::claim_call))
        .routes(routes!(calls::report_call))
        .routes(routes!(mcp::serve_mcp))
        .routes(routes!(mcp::get_resource_metadata))
        .routes(routes!(openai::create_chat_completion))
        .routes(routes!(openai::create_response))
        .routes(routes!(openai::list_models))
        .routes(routes!(openai::get_model))
        .routes(routes!(runs::list_runs))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::list_run_calls))
        .routes(routes!(steps::list_run_steps))
        .routes(routes!(steps::get_step_request))
        .routes(routes!(forks::fork_run))
        .routes(routes!(evals::get_run_case))
        .routes(routes!(evals::list_evals, evals::create_eval))
        .routes(routes!(evals::get_eval))
        .routes(routes!(evals::list_eval_cases))
        .routes(routes!(runs::stream_run_events))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(messages::send_message))
        .routes(routes!(erase::erase_run_content))
        .routes(routes!(batches::list_batches, batches::create_batch))
        .routes(routes!(batches::get_batch, batches::delete_batch))
        .routes(routes!(batches::get_batch_results))
        .routes(routes!(batches::cancel_batch))
        .routes(routes!(batches::retry_batch))
        .routes(routes!(schedules::list_schedules))
        .routes(routes!(
            schedules::get_schedule,
            schedules::put_schedule,
            schedules::change_schedule,
            schedules::delete_schedule
        ))
        .routes(routes!(schedules::trigger_schedule))
        .routes(routes!(approvals::approve_run))
        .routes(routes!(approvals::reconcile_run))
        .routes(routes!(approvals::list_approvals))
        .routes(routes!(approvals::get_approval))
        .routes(routes!(approvals::get_decision, approvals::decide_approval))
        .routes(routes!(approvals::get_asking_run))
        .routes(routes!(approvals::mint_approval_receipt))
        .routes(routes!(policy::get_policy, policy::put_policy))
        .routes(routes!(policy::list_policy_versions))
        .routes(routes!(policy::simulate_policy))
        .routes(routes!(policy::get_limit))
        .routes(routes!(policy::list_grants, policy::create_grant))
        .routes(routes!(policy::revoke_grant))
        .routes(routes!(usage::get_usage))
        .routes(routes!(budgets::list_budgets))
        .routes(routes!(budgets::get_budget, budgets::put_budget, budgets::delete_budget))
        .routes(routes!(files::list_files, files::upload_file))
        .routes(routes!(files::get_file, files::delete_file))
        .routes(routes!(files::download_file))
        .routes(routes!(files::get_file_text))
        .routes(routes!(collections::list_collections))
        .routes(routes!(collections::get_collection, collections::put_collection, collections::delete_collection))
        .routes(routes!(collections::search_collection))
        .routes(routes!(erase::erase_user))
        .routes(routes!(memories::list_memories, memories::create_memory, memories::erase_memories))
        .routes(routes!(memories::erase_memory))
        .routes(routes!(definitions::list_schemas))
        .routes(routes!(definitions::get_schema, definitions::put_schema, definitions::delete_schema))
        .routes(routes!(definitions::list_agents))
        .routes(routes!(definitions::get_agent, definitions::put_agent, definitions::delete_agent))
        .routes(routes!(drafts::check_draft))
        .routes(routes!(tools::list_tools))
        .routes(routes!(tools::list_tool_servers))
        .routes(routes!(tools::put_tool_server, tools::delete_tool_server))
        .routes(routes!(connections::list_connections, connections::begin_connection))
        .routes(routes!(connections::finish_connection))
        .routes(routes!(connections::return_from_authorization))
        .routes(routes!(connections::get_client_metadata))
        .routes(routes!(connections::get_connection, connections::revoke_connection))
        .routes(routes!(webhooks::list_webhooks, webhooks::register_webhook))
        .routes(routes!(webhooks::get_webhook, webhooks::change_webhook, webhooks::delete_webhook))
        .routes(routes!(webhooks::rotate_webhook_secret))
        .routes(routes!(webhooks::replay_dead_letters))
        .routes(routes!(webhooks::list_deliveries))
        .routes(routes!(webhooks::get_delivery))
        .routes(routes!(webhooks::replay_delivery))
        .routes(routes!(webhooks::stream_tenant_events))
        .routes(routes!(ingest::ingest_event))
        .routes(routes!(ingest::ingest_batch))
        .routes(routes!(ingest::get_capture_settings))
        .routes(routes!(telemetry::list_telemetry_events, telemetry::erase_principal))
        .routes(routes!(telemetry::list_sessions))
        .routes(routes!(telemetry::get_timeline))
        .routes(routes!(telemetry::get_figures))
        .routes(routes!(telemetry::list_signals))
        .routes(routes!(telemetry::list_surfaces))
        .routes(routes!(audit::get_receipt))
        .routes(routes!(audit::get_receipt_keys))
        .routes(routes!(audit::export_run_log))
        .routes(routes!(audit::export_audit_trail))
        .routes(routes!(keys::list_keys, keys::create_key))
        .routes(routes!(keys::revoke_key))
        .routes(routes!(sign_in::create_sign_in_code))
        .routes(routes!(sign_in::sign_in))
        .routes(routes!(sign_in::list_sign_in_providers))
        .routes(routes!(sign_in::begin_sign_in))
        .routes(routes!(sign_in::finish_sign_in))
        .routes(routes!(sign_in::sign_out))
        .routes(routes!(sign_in::get_identity))
        .routes(routes!(provider_keys::list_provider_keys, provider_keys::put_provider_key))
        .routes(routes!(provider_keys::delete_provider_key))
        .routes(routes!(admin::list_tenants, admin::create_tenant))
        .routes(routes!(admin::add_credit))
        .routes(routes!(admin::suspend_tenant))
        .routes(routes!(admin::resume_tenant))
        .routes(routes!(admin_runs::list_tenant_runs))
        .routes(routes!(admin_runs::cancel_tenant_run))
        .routes(routes!(admin_runs::cancel_tenant_runs))
}
