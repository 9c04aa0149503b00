//! The console's files, from `console/`. It is a client of the public API like any other.

use axum::{
    Router,
    http::header,
    response::Redirect,
    routing::{MethodRouter, get},
};

/// Trusted types leave no way to turn a string into markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! embedded {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("../console/", $name)))),+] };
}

const FILES: &[(&str, &str)] = &embedded![
    "index.html",
    "icon.svg",
    "style.css",
    "actions.js",
    "api.js",
    "asker.js",
    "charts.js",
    "components.js",
    "decision.js",
    "diff.js",
    "dom.js",
    "editor.js",
    "forks.js",
    "format.js",
    "lists.js",
    "live.js",
    "main.js",
    "members.js",
    "messages.js",
    "pages/batches.js",
    "pages/budgets.js",
    "pages/collections.js",
    "pages/compare.js",
    "pages/connections.js",
    "pages/definitions.js",
    "pages/evals.js",
    "pages/files.js",
    "pages/inbox.js",
    "pages/keys.js",
    "pages/memories.js",
    "pages/policy.js",
    "pages/receipt.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/schedules.js",
    "pages/servers.js",
    "pages/sign-in.js",
    "pages/steps.js",
    "pages/tools.js",
    "pages/usage.js",
    "pages/webhooks.js",
    "passages.js",
    "sections.js",
    "session.js",
    "start.js",
    "story.js",
    "timeline.js",
    "view.js",
];

pub fn routes() -> Router {
    let front = Router::new().route("/", get(Redirect::to("/console")));
    let front = front.route("/console", serve(FILES[0])).route("/console/", serve(FILES[0]));
    FILES.iter().fold(front, |router, file| router.route(&format!("/console/{}", file.0), serve(*file)))
}

fn serve((name, body): (&str, &'static str)) -> MethodRouter {
    let headers = [
        (header::CONTENT_TYPE, format!("{}; charset=utf-8", mime_guess::from_path(name).first_or_text_plain())),
        (header::CONTENT_SECURITY_POLICY, POLICY.to_owned()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::REFERRER_POLICY, "no-referrer".to_owned()),
        (header::CACHE_CONTROL, "no-cache".to_owned()),
    ];
    get((headers, body))
}
