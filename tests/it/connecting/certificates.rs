//! Certificates of one test's own, made by the `openssl` program, which Debian installs with PostgreSQL.

use std::process::Command;

use crate::support::{Server, finish};

pub struct Certificates(tempfile::TempDir);

impl Certificates {
    /// Makes two roots, `root` and `stranger`, and `server`, which `root` signs for `localhost`.
    pub fn new() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        certificates.self_signed("root", "root");
        certificates.self_signed("stranger", "root");
        certificates.issue("server", "root", "other.invalid", "subjectAltName=DNS:localhost");
        certificates
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn self_signed(&self, name: &str, common_name: &str) {
        self.openssl(&format!("req -x509 {} -out {name}.crt", new_key(name, common_name)));
    }

    /// Without extensions, OpenSSL before 3.2 makes an X.509 version 1 certificate.
    pub fn issue(&self, name: &str, issuer: &str, common_name: &str, extensions: &str) {
        std::fs::write(self.path("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.openssl(&format!("req -new {} -out request", new_key(name, common_name)));
        let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial");
        self.openssl(&format!("x509 -req -in request {signer} {extensions} -out {name}.crt"));
    }

    /// Writes `file`, a list in which `root` revokes the certificates `names`.
    pub fn revoke(&self, names: &[&str], file: &str) {
        let settings = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n";
        for (file, contents) in [("ca.conf", settings), ("index", ""), ("number", "01\n")] {
            std::fs::write(self.path(file), contents).unwrap();
        }
        let ca = "ca -config ca.conf -cert root.crt -keyfile root.key";
        names.iter().for_each(|name| self.openssl(&format!("{ca} -revoke {name}.crt")));
        self.openssl(&format!("{ca} -gencrl -crldays 1 -out {file}"));
    }

    /// Restarts the server with TLS, the certificate `name`, and further settings.
    pub fn serve(&self, server: &Server, name: &str, settings: &str) {
        for (from, to) in [
            (format!("{name}.crt"), "server.crt"),
            (format!("{name}.key"), "server.key"),
            ("root.crt".into(), "root.crt"),
        ] {
            server.install(to, std::fs::read(self.path(&from)).unwrap());
        }
        server.restart_with(&format!("ssl = on\nssl_ca_file = 'root.crt'\n{settings}"));
    }

    fn openssl(&self, arguments: &str) {
        finish(Command::new("openssl").args(arguments.split_whitespace()).current_dir(self.0.path()), b"").ok();
    }
}

fn new_key(name: &str, common_name: &str) -> String {
    format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -subj /CN={common_name}")
}
