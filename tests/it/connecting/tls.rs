//! Each `sslmode` against a real server.

use std::sync::Arc;

use midturn::PostgresRepository;
use midturn::postgres::NoTls;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::certificates::Certificates;
use super::expect;
use crate::support::*;

const TLS: &str = "TLSv1.3";
const REFUSED: &str = "invalid peer certificate";
const WRONG_NAME: &str = "not valid for name";

fn start() -> (Server, Certificates) {
    let (server, certificates) = (Server::start(), Certificates::new());
    certificates.serve(&server, "server", "");
    (server, certificates)
}

/// Reaches the server by its address, under the name `host`.
fn pairs(server: &Server, host: &str, more: &str) -> String {
    format!(
        "host={host} hostaddr=127.0.0.1 port={} user=midturn password={PASSWORD} dbname=postgres {more}",
        server.port
    )
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_mode_checks_what_it_does_in_libpq() {
    let (server, certificates) = start();
    let (root, stranger) = (certificates.path("root.crt"), certificates.path("stranger.crt"));
    let cases = [("localhost", ""), ("localhost", &root), ("localhost", &stranger), ("other.invalid", &root)];
    for (mode, outcomes) in [
        ("disable", ["plain"; 4]),
        ("allow", ["plain"; 4]),
        ("prefer", [TLS, TLS, "plain", TLS]),
        ("require", [TLS, TLS, REFUSED, TLS]),
        ("verify-ca", ["no root certificate", TLS, REFUSED, TLS]),
        ("verify-full", ["no root certificate", TLS, REFUSED, WRONG_NAME]),
    ] {
        for ((host, roots), outcome) in cases.into_iter().zip(outcomes) {
            expect(&pairs(&server, host, &format!("sslmode='{mode}' sslrootcert='{roots}'")), &[], outcome);
        }
    }
    let url = format!("{}?sslmode=verify-full&sslrootcert={root}", server.url());
    expect(&server.url(), &[], TLS);
    expect(&url, &[], WRONG_NAME);
    expect(&url.replace("127.0.0.1", "localhost"), &[], TLS);
    expect(&pairs(&server, "localhost", "channel_binding=require"), &[], TLS);
    expect(&pairs(&server, "localhost", "ssl_max_protocol_version=TLSv1.2"), &[], "TLSv1.2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn roots_and_revocations_come_from_variables_the_home_folder_or_the_system() {
    let (server, certificates) = start();
    let (root, stranger) = (certificates.path("root.crt"), certificates.path("stranger.crt"));
    let (plain, system) = (pairs(&server, "localhost", ""), pairs(&server, "localhost", "sslrootcert=system"));
    for (roots, outcome) in [(&root, TLS), (&stranger, REFUSED)] {
        expect(&plain, &[("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", roots)], outcome);
        expect(&system, &[("SSL_CERT_FILE", roots)], outcome);
    }
    expect(&pairs(&server, "other.invalid", "sslrootcert=system"), &[("SSL_CERT_FILE", &root)], WRONG_NAME);

    let at_home = [("HOME", &*certificates.path("")), ("PGSSLMODE", "require")];
    std::fs::create_dir(certificates.path(".postgresql")).unwrap();
    for (roots, outcome) in [(&stranger, REFUSED), (&root, TLS)] {
        std::fs::copy(roots, certificates.path(".postgresql/root.crt")).unwrap();
        expect(&plain, &at_home, outcome);
    }
    for (revoked, outcome) in [("stranger", TLS), ("server", "Revoked")] {
        certificates.revoke(&[revoked], ".postgresql/root.crl");
        expect(&plain, &at_home, outcome);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn allow_and_prefer_take_the_way_that_the_server_permits() {
    let (server, _certificates) = start();
    for (line, mode, outcome, strict) in
        [("hostssl", "allow", TLS, "disable"), ("hostnossl", "prefer", "plain", "require")]
    {
        server.install("pg_hba.conf", format!("{line} all all 127.0.0.1/32 scram-sha-256"));
        server.restart_with("");
        expect(&server.url(), &[("PGSSLMODE", mode)], outcome);
        expect(&server.url(), &[("PGSSLMODE", strict)], "no pg_hba.conf entry");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_client_certificate_logs_in() {
    let (server, certificates) = start();
    certificates.issue("client", "root", "midturn", "");
    server.install("pg_hba.conf", "hostssl all all 127.0.0.1/32 cert");
    server.restart_with("");
    let (certificate, key) = (certificates.path("client.crt"), certificates.path("client.key"));
    let identity = [("PGSSLCERT", &*certificate), ("PGSSLKEY", &key)];
    expect(&server.url(), &identity, TLS);
    expect(&format!("{}?sslcertmode=disable", server.url()), &identity, "requires a valid client certificate");
    expect(&server.url(), &identity[..1], "has no key");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn certificates_without_alternative_names_work_as_in_the_manual() {
    let (server, certificates) = (Server::start(), Certificates::new());
    let full =
        |host, roots| pairs(&server, host, &format!("sslmode=verify-full sslrootcert={}", certificates.path(roots)));
    certificates.self_signed("own", "db.invalid");
    certificates.self_signed("twin", "db.invalid");
    certificates.issue("signed", "root", "db.invalid", "basicConstraints=CA:FALSE");
    for (name, roots) in [("own", "own.crt"), ("signed", "root.crt")] {
        certificates.serve(&server, name, "");
        expect(&full("db.invalid", roots), &[], TLS);
        expect(&full("localhost", roots), &[], WRONG_NAME);
        expect(&full("db.invalid", "twin.crt"), &[], REFUSED);
    }
    certificates.issue("old", "root", "db.invalid", "");
    for version in [TLS, "TLSv1.2"] {
        certificates.serve(&server, "old", &format!("ssl_max_protocol_version = '{version}'"));
        expect(&server.url(), &[], version);
    }
    expect(&server.url(), &[("PGSSLMODE", "require"), ("PGSSLMINPROTOCOLVERSION", TLS)], "handshake failed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_users_own_connector_decides_and_is_never_passed_over() {
    let (server, certificates) = start();
    let config = |more| pairs(&server, "localhost", more).parse().unwrap();
    let trusting = |roots| {
        let mut store = rustls::RootCertStore::empty();
        store.add(CertificateDer::from_pem_file(certificates.path(roots)).unwrap()).unwrap();
        #[allow(deprecated)]
        let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(store);
        tokio_postgres_rustls::MakeRustlsConnect::new(builder.with_no_client_auth())
    };
    PostgresRepository::connect_with(config("channel_binding=require"), trusting("root.crt")).unwrap();
    PostgresRepository::connect_with(config(""), NoTls).unwrap();
    let refusal = PostgresRepository::connect_with(config(""), trusting("stranger.crt")).unwrap_err();
    assert!(refusal.to_string().contains(REFUSED), "{refusal}");
    PostgresRepository::connect_with(config("sslmode=require"), NoTls).unwrap_err();
}
