//! TLS and proxies, which are configured by the environment.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::PrivateKeyDer;
use futures_rustls::rustls::{ServerConfig, crypto};
use futures_util::io::{BufReader, copy};
use futures_util::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use smol::Async;

use crate::rig::{Answer, Exited, HttpServer, Sandbox};

/// Never looked up: only the tests' proxy is told this name.
const HOST: &str = "files.test";

/// Gives the address at which `serve` gets the connections.
fn listen<F>(serve: impl Fn(Async<TcpStream>) -> F + Send + 'static) -> String
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let listener = Async::new(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
    let address = listener.get_ref().local_addr().unwrap().to_string();
    let accept = async move {
        while let Ok((socket, _)) = listener.accept().await {
            smol::spawn(serve(socket)).detach();
        }
    };
    smol::spawn(accept).detach();
    address
}

/// Ends when either side does, without a TLS close.
async fn relay(near: impl AsyncRead + AsyncWrite, to: &str) -> std::io::Result<()> {
    let far = Async::<TcpStream>::connect(to.parse::<std::net::SocketAddr>().unwrap()).await?;
    let (reader, mut writer) = near.split();
    smol::future::or(copy(reader, &mut &far), copy(&far, &mut writer)).await?;
    Ok(())
}

fn authority_of(server: &HttpServer) -> String {
    url::Url::parse(&server.url).unwrap().authority().to_owned()
}

fn new_authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Puts TLS for `name` in front of `server`, and its authority in the sandbox's `ca.pem`.
fn add_tls(sandbox: &Sandbox, server: &HttpServer, name: &str) -> String {
    add_tls_as(IsCa::NoCa, sandbox, server, name)
}

fn add_tls_as(role: IsCa, sandbox: &Sandbox, server: &HttpServer, name: &str) -> String {
    let (authority, key) = (new_authority("private"), KeyPair::generate().unwrap());
    sandbox.write("ca.pem", authority.pem());
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = role;
    let certificate = params.signed_by(&key, &authority).unwrap();
    #[allow(deprecated)]
    let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.into()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )
        .unwrap();
    let (acceptor, plain) = (TlsAcceptor::from(Arc::new(config)), authority_of(server));
    listen(move |socket| {
        let (handshake, plain) = (acceptor.accept(socket), plain.clone());
        async move { relay(handshake.await?, &plain).await }
    })
}

/// A proxy for `me` with the password `p@ss`, whose every tunnel leads to `to`. It notes the heads.
fn start_proxy(to: String) -> (String, Arc<Mutex<String>>) {
    let heads = Arc::<Mutex<String>>::default();
    let noted = Arc::clone(&heads);
    let address = listen(move |socket| {
        let (to, noted) = (to.clone(), Arc::clone(&noted));
        async move {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await? > 2 {}
            noted.lock().unwrap().push_str(&head);
            if !head.contains("Basic bWU6cEBzcw==") {
                return socket
                    .write_all(&Answer::response(407, &[], 4, "nope"))
                    .await;
            }
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            relay(socket, &to).await
        }
    });
    (address, heads)
}

fn fetch(sandbox: &Sandbox, url: &str, variables: &[(&str, &str)]) -> Exited {
    let step = json!({
        "type": "download", "downloadURLField": url, "outputFlag": "output",
        "retry": {"delaySec": 0.01},
    });
    let command = json!({"flags": {"output": {"pipelineLocal": true}}, "pipeline": [step]});
    sandbox.write(
        "e.json",
        json!({"toolOverrides": {"get": command}}).to_string(),
    );
    let mut command = sandbox.command(["run", "e.json", "get", "--output", "file"]);
    Exited::of(
        command
            .env("SSL_CERT_FILE", "ca.pem")
            .envs(variables.iter().copied()),
    )
}

fn storage() -> (HttpServer, Sandbox) {
    (
        HttpServer::start(|_| Answer::http(200, &[], "hello")),
        Sandbox::new(),
    )
}

#[test]
fn a_private_authority_is_trusted_through_ssl_cert_file() {
    let body: String = (0..400_000).map(|number| format!("{number}\n")).collect();
    let (sent, sandbox) = (body.clone(), Sandbox::new());
    let server = HttpServer::start(move |_| Answer::http(200, &[], &sent));
    let front = add_tls(&sandbox, &server, "127.0.0.1");
    fetch(&sandbox, &format!("https://{front}/f"), &[]).exits(0);
    assert!(sandbox.read("file") == body);
}

#[test]
fn a_certificate_that_does_not_hold_is_explained_and_nothing_is_sent() {
    let (server, sandbox) = storage();
    let url = format!("https://{}/f", add_tls(&sandbox, &server, HOST));
    fetch(&sandbox, &url, &[])
        .exits(5)
        .says("not valid for name");
    sandbox.write("ca.pem", new_authority("other").pem());
    fetch(&sandbox, &url, &[])
        .exits(5)
        .says("unknown authority");
    sandbox.write("ca.pem", "");
    fetch(&sandbox, &url, &[])
        .exits(5)
        .says("no root certificates");
    assert!(server.is_untouched());
}

#[test]
fn an_authoritys_certificate_on_a_server_is_explained() {
    let ((server, sandbox), role) = (storage(), IsCa::Ca(BasicConstraints::Unconstrained));
    let front = add_tls_as(role, &sandbox, &server, "127.0.0.1");
    let ran = fetch(&sandbox, &format!("https://{front}/f"), &[]);
    ran.exits(5).says("CA:FALSE");
}

#[test]
fn a_body_without_a_length_that_is_cut_under_tls_is_not_saved() {
    let server = HttpServer::start(|_| Answer::Cut(b"HTTP/1.1 200 OK\r\n\r\nhalf".into()));
    let sandbox = Sandbox::new();
    let front = add_tls(&sandbox, &server, "127.0.0.1");
    fetch(&sandbox, &format!("https://{front}/f"), &[])
        .exits(5)
        .says("broke off");
    assert!(!sandbox.path("file").exists());
}

#[test]
fn https_goes_through_a_tunnel_that_keeps_the_password() {
    let (server, sandbox) = storage();
    let (proxy, heads) = start_proxy(add_tls(&sandbox, &server, HOST));
    let url = format!("https://{HOST}/f?sig=1");
    fetch(
        &sandbox,
        &url,
        &[("https_proxy", &format!("http://me:p%40ss@{proxy}"))],
    )
    .exits(0);
    assert!(heads.lock().unwrap().starts_with("CONNECT files.test:443 "));
    let get = &server.seen("GET")[0];
    assert_eq!(
        (&*get.path, get.header("proxy-authorization")),
        ("/f?sig=1", None)
    );

    let ran = fetch(
        &sandbox,
        &url,
        &[("HTTPS_PROXY", &format!("http://me:wrong@{proxy}"))],
    );
    let ran = ran.says(&format!("through the proxy {proxy}")).says("407");
    assert!(ran.code != Some(0) && !ran.stderr.contains("wrong"));
}

#[test]
fn http_is_asked_of_the_proxy_by_its_whole_url() {
    let (proxy, sandbox) = storage();
    let variable = format!("me:p%40ss@{}", authority_of(&proxy));
    let url = format!("http://{HOST}/a/../f?sig=1");
    fetch(&sandbox, &url, &[("HTTP_PROXY", &variable)]).exits(0);
    let get = &proxy.seen("GET")[0];
    assert_eq!((&get.path, get.header("host")), (&url, Some(HOST)));
    assert_eq!(
        get.header("proxy-authorization"),
        Some("Basic bWU6cEBzcw==")
    );
}

#[test]
fn loopback_is_reached_directly() {
    let ((server, sandbox), (proxy, _)) = (storage(), storage());
    for url in [
        server.url.clone(),
        server.url.replace("127.0.0.1", "localhost"),
    ] {
        fetch(&sandbox, &url, &[("ALL_PROXY", &authority_of(&proxy))]).exits(0);
    }
    assert!(proxy.is_untouched());
}

#[test]
fn an_empty_variable_hides_no_proxy_and_a_mistyped_one_is_an_error() {
    let (proxy, sandbox) = storage();
    let (url, address) = (format!("http://{HOST}/f"), authority_of(&proxy));
    let mistyped = format!("htp://{address}");
    let ran = fetch(&sandbox, &url, &[("HTTP_PROXY", &mistyped)]);
    ran.exits(5)
        .says("HTTP_PROXY is not the address of a proxy");
    assert!(proxy.is_untouched());

    fetch(
        &sandbox,
        &url,
        &[("HTTP_PROXY", ""), ("http_proxy", &address)],
    )
    .exits(0);
    assert_eq!(proxy.count("GET"), 1);
}
