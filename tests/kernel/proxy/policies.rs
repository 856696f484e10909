//! A policy that waits needs nothing but its own file.

use kindlb::http::policy::{Verdict, later};

use super::*;

/// Admits the requests that another backend answers with success.
#[derive(Debug)]
struct AskFirst(Arc<Upstream>);

impl Policy for AskFirst {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        later(async {
            let answer = request.transport.sub_request(&self.0, &request.head).await?;
            if answer.status.is_success() {
                return Ok(());
            }
            Err(Refusal::new(answer.status, "the other backend says no").into())
        })
    }
}

#[test]
fn a_policy_can_ask_another_backend_before_the_request_goes_on_with_its_body() {
    sealed(async {
        let (pod, judge) = (Pod::new(), Pod::new());
        let asked = upstream(&[judge.endpoint()], false);
        let gateway = Gateway::new(rule(&pod));
        let policies: Policies = vec![Arc::new(AskFirst(asked.clone()))];
        gateway.serve_with(Rule { policies, ..rule(&pod) }, Some(&asked));
        for status in [403, 200] {
            let mut client = gateway.client();
            client.send("POST /app HTTP/1.1\r\nhost: h\r\ncontent-length: 4\r\n\r\nbody");
            let mut question = judge.accept();
            assert_eq!(question.head(), ["POST /app HTTP/1.1", "host: h"]);
            question.send(&format!("HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n"));
            if status == 200 {
                let mut backend = pod.accept();
                backend.head();
                assert_eq!(backend.send(OK).take(4), "body");
            }
            assert_eq!(client.response().0, status);
        }
    });
}
