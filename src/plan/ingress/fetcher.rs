//! Finds what one Ingress's annotations refer to: Secrets, ConfigMaps and shared patterns.

use std::hash::Hash;

use crate::model::{DataSource, DataSourceKind, Entries, ObjectName, SourceData, fingerprint};
use crate::plan::proxied::Patterns;
use crate::plan::reads::Reads;

pub struct Fetcher<'a, 'r> {
    reads: &'a mut Reads<'r>,
    namespace: &'a str,
    pub patterns: &'a mut Patterns,
    /// This changes with anything that has been read.
    pub fingerprint: u64,
}

impl<'a, 'r> Fetcher<'a, 'r> {
    pub fn new(reads: &'a mut Reads<'r>, patterns: &'a mut Patterns, namespace: &'a str) -> Self {
        Self { reads, patterns, namespace, fingerprint: 0 }
    }

    /// Reads `NAME` or `NAMESPACE/NAME`. As in ingress-nginx, the namespace must be the Ingress's own.
    pub fn own(&self, kind: DataSourceKind, written: &str) -> Result<DataSource, String> {
        let (namespace, name) = written.split_once('/').unwrap_or((self.namespace, written));
        let source = DataSource { kind, object: ObjectName::new(namespace.trim(), name.trim()) };
        if *source.object.namespace != *self.namespace {
            return Err(format!("{source} is not in the Ingress's namespace; copy it there"));
        }
        Ok(source)
    }

    pub fn get<T: Clone + Hash>(
        &mut self,
        source: &DataSource,
        part: fn(&SourceData) -> &Result<T, String>,
    ) -> Result<T, String> {
        let found = self.reads.source_data(source, part);
        self.fingerprint = fingerprint((self.fingerprint, &found));
        found
    }

    pub fn entries(&mut self, source: &DataSource) -> Result<Entries, String> {
        self.get(source, |data| &data.entries)
    }
}
