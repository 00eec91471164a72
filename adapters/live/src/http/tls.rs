//! TLS with the system's root certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_rustls::TlsConnector;
use futures_rustls::client::TlsStream;
use futures_rustls::pki_types::ServerName;
use futures_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};
use futures_util::io::BufReader;
use futures_util::{AsyncRead, AsyncWrite};
use stepgraph_engine::{Cause, Fault};

use super::Address;
use super::connection::{READ_BUFFER, Stream};

/// Reading the roots takes longer than a whole plain run, so it waits until they are needed.
#[derive(Default)]
pub(super) struct Tls(OnceLock<Result<Arc<ClientConfig>, Fault>>);

impl Tls {
    pub(super) async fn handshake(
        &self,
        stream: Box<dyn Stream>,
        address: &Address,
    ) -> Result<Box<dyn Stream>, Fault> {
        let config = self.0.get_or_init(load_config).clone()?;
        let name = match address.ip() {
            Some(ip) => ServerName::from(ip),
            None => ServerName::try_from(address.host().to_owned()).map_err(unusable)?,
        };
        // rustls reads 4 KiB at a time, which would be a system call each.
        let stream = BufReader::with_capacity(READ_BUFFER, stream);
        let handshake = TlsConnector::from(config).connect(name, stream);
        let stream = handshake.await.map_err(|error| handshake_fault(&error))?;
        Ok(Box::new(BatchingReader {
            stream,
            error: None,
        }))
    }
}

fn load_config() -> Result<Arc<ClientConfig>, Fault> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let reason = found.errors.first().map(|error| format!(" ({error})"));
        return Err(unusable(format!(
            "no root certificates were found{}; install the system's, or set SSL_CERT_FILE to a \
             PEM file",
            reason.unwrap_or_default()
        )));
    }
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config))
}

fn unusable(reason: impl ToString) -> Fault {
    Fault::new(Cause::Unusable, reason.to_string())
}

fn handshake_fault(error: &io::Error) -> Fault {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(CertificateError::UnknownIssuer)) => unusable(
            "its certificate is from an unknown authority; to trust a private one, set \
             SSL_CERT_FILE to its PEM file",
        ),
        // What `openssl req -x509` makes by default. rustls has no variant for it.
        Some(InvalidCertificate(other)) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            unusable(
                "its certificate is an authority's, which may sign a server's but not be one; \
                 make it with `-addext basicConstraints=CA:FALSE`",
            )
        }
        Some(InvalidMessage(_)) => unusable("it does not speak TLS; is the address http://?"),
        None | Some(AlertReceived(rustls::AlertDescription::InternalError)) => {
            Fault::new(Cause::NotSent, format!("the TLS handshake failed: {error}"))
        }
        Some(refusal) => unusable(refusal),
    }
}

/// Fills a read with all the records that have arrived, where rustls would hand over just one.
struct BatchingReader {
    stream: TlsStream<BufReader<Box<dyn Stream>>>,
    /// An error that came after some bytes, kept for the next read.
    error: Option<io::Error>,
}

impl AsyncRead for BatchingReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Err(error));
        }
        let mut filled = 0;
        while let Some(free @ [_, ..]) = buffer.get_mut(filled..) {
            match Pin::new(&mut self.stream).poll_read(context, free) {
                Poll::Ready(Ok(amount @ 1..)) => filled += amount,
                nothing if filled == 0 => return nothing,
                Poll::Ready(Err(error)) => {
                    self.error = Some(error);
                    break;
                }
                Poll::Ready(Ok(0)) | Poll::Pending => break,
            }
        }
        Poll::Ready(Ok(filled))
    }
}

impl AsyncWrite for BatchingReader {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(context)
    }
}
