//! A tapped request as text. The daemon has already masked and escaped what the client sent.

use std::fmt::Write;

use crate::cli::output::{CYAN, DIM, GREEN, RED, YELLOW, milliseconds, paint};
use crate::cli::render::layout::counted;
use crate::model::{TappedAttempt, TappedHeader, TappedRequest};

/// Returns one line, and with headers a paragraph.
pub fn of_request(request: &TappedRequest, colour: bool) -> String {
    let TappedRequest { time, method, host, path, status, attempts, cause, .. } = request;
    let clock = paint(time.get(11..19).unwrap_or(time), DIM, colour);
    let style = match status {
        500.. => RED,
        400.. => YELLOW,
        300.. => CYAN,
        _ => GREEN,
    };
    let (status, duration) =
        (paint(&status.to_string(), style, colour), milliseconds(request.duration_ms));
    let asked =
        if method.is_empty() { "(not read)".to_owned() } else { format!("{method} {host}{path}") };
    let mut text = format!("{clock} {status} {duration:>6} {asked}");

    for (index, attempt) in attempts.iter().enumerate() {
        let is_final = index + 1 == attempts.len() && cause.is_none();
        _ = write!(text, " -> {}", of_attempt(attempt, is_final, colour));
    }
    // The refusal after a failed attempt only repeats that attempt's error.
    let last_error = attempts.last().and_then(|attempt| attempt.error.as_ref());
    if let Some(cause) =
        cause.as_ref().filter(|cause| last_error.is_none_or(|error| !cause.ends_with(error)))
    {
        _ = write!(text, " -> kindlb: {cause}");
    }
    text.push('\n');

    if let (Some(sent), Some(received)) = (&request.request_headers, &request.response_headers) {
        let client = request.client.map(|address| address.to_string()).unwrap_or_default();
        let route = request.route.as_deref().unwrap_or("no route");
        _ = writeln!(text, "  from {client}, by {route} in the cluster {}", request.cluster);
        for (arrow, headers) in [(">", sent), ("<", received)] {
            for TappedHeader { name, value } in headers {
                _ = writeln!(text, "  {} {value}", paint(&format!("{arrow} {name}:"), DIM, colour));
            }
        }
        text.push('\n');
    }
    text
}

/// The outcome of the final attempt is the status at the start of the line.
fn of_attempt(attempt: &TappedAttempt, is_final: bool, colour: bool) -> String {
    let name = attempt.pod.as_ref().unwrap_or(&attempt.address);
    let outcome = attempt.error.clone().or(attempt.status.map(|status| status.to_string()));
    match outcome.filter(|_| !is_final) {
        Some(outcome) => paint(&format!("{name} ({outcome})"), RED, colour),
        None => name.clone(),
    }
}

pub fn of_loss(count: u64) -> String {
    format!(
        "warning: dropped {}, because this output was read too slowly\n",
        counted(count as usize, "request")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(pod: &str, outcome: Result<u16, &str>) -> TappedAttempt {
        let (status, error) = (outcome.ok(), outcome.err().map(str::to_owned));
        TappedAttempt { pod: Some(pod.to_owned()), status, error, ..TappedAttempt::default() }
    }

    fn request(
        status: u16,
        duration_ms: f64,
        attempts: &[TappedAttempt],
        cause: Option<&str>,
    ) -> TappedRequest {
        TappedRequest {
            time: "2027-01-02T18:31:02.123Z".to_owned(),
            cluster: "kind".to_owned(),
            route: Some("Ingress default/shop".to_owned()),
            client: Some([172, 18, 0, 1].into()),
            method: "GET".to_owned(),
            host: "shop.test".to_owned(),
            path: "/cart".to_owned(),
            status,
            duration_ms,
            attempts: attempts.to_vec(),
            cause: cause.map(str::to_owned),
            ..TappedRequest::default()
        }
    }

    #[test]
    fn a_line_has_each_attempt_and_the_proxys_own_cause() {
        let header =
            |name: &str, value: &str| TappedHeader { name: name.into(), value: value.into() };
        let (good, refused) = (attempt("web-a", Ok(200)), attempt("web-b", Err("cannot connect")));
        let requests = [
            request(200, 0.42, &[attempt("web-6d689fbfdf-6zzbj", Ok(200))], None),
            request(200, 5012.0, &[refused.clone(), good.clone()], None),
            request(200, 27.3, &[attempt("web-b", Ok(503)), good.clone()], None),
            request(502, 1.0, &[refused], Some("Ingress default/shop: web-b: cannot connect")),
            request(
                499,
                999.9,
                &[attempt("web-b", Err("no answer yet"))],
                Some("the client has given up"),
            ),
            request(404, 0.03, &[], Some("no rule matches")),
            TappedRequest {
                method: String::new(),
                ..request(400, 0.0, &[], Some("the head is malformed"))
            },
            TappedRequest {
                request_headers: Some(vec![header("authorization", "Bearer ***")]),
                response_headers: Some(vec![header("content-length", "2")]),
                ..request(200, 1.26, &[good], None)
            },
        ];
        let lines: String = requests.iter().map(|request| of_request(request, false)).collect();
        insta::assert_snapshot!(lines + &of_loss(1204));
    }
}
