//! A running server, and the people and programs that call it.

use std::fs::File;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::process::Command;
use url::Url;

use crate::support::{App, Postgres, Running, column, command};

pub const JWT_SECRET: &str = "6f1d0c9a7b5e43218899aabbccddeeff";
pub const SERVICE_KEY: &str = "0a1b2c3d4e5f60718293a4b5c6d7e8f9";
pub const PASSWORD: &str = "Tulips-4-Tea";
pub const ISSUER: &str = "https://app.test";
pub const RESOURCE: &str = "https://app.test/mcp";
pub const REDIRECT: &str = "https://assistant.test/back";
pub const VERIFIER: &str = "a-verifier-of-at-least-forty-three-characters";
pub const EVERYTHING: &str = "data:read data:write data:delete";

const COLLECTIONS: &str = "
  define({ slug: 'users', schema: 'rebase', securityRules: [],
    auth: { personalKeys: true, roles: { support: { scopes: ['users:read', 'users:write'] } } },
    properties: { id: { ...text, isId: true }, email: text, displayName: text, roles: { type: 'array', of: text },
      passwordHash: { ...text, excludeFromApi: true } } });
  const owner = { ...text, autoValue: 'user_on_create' };
  const notes = define({ slug: 'notes', securityRules: [...own, { operation: 'select', roles: ['auditor'] }], properties: {
    id, owner, title: text, code: { ...text, validation: { unique: true } }, stars: { type: 'number', validation: { max: 100 } },
    rating: { type: 'number', access: { read: ['auditor'] } },
    remarks: link('hasMany', () => remarks), tags: link('manyToMany', () => tags) } });
  const remarks = define({ slug: 'remarks', securityRules: own, softDelete: true,
    properties: { id, owner, body: text, deletedAt: { type: 'date' }, note: link('belongsTo', () => notes) } });
  const tags = define({ slug: 'tags', securityRules: open, properties: { id, name: text } });";

const ROWS: &str = "
  INSERT INTO notes (owner, title, code, stars, rating) VALUES
    ('ann', 'Figs', 'a1', 3, 1), ('ann', 'Plums', 'a2', 5, 2), ('ann', 'Plums', 'a3', 7, 3), ('bo', 'Quinces', 'b1', 50, 4);
  INSERT INTO remarks (owner, body, note_id) VALUES ('ann', 'Ripe', 1), ('ann', 'Sour', 2), ('bo', 'Hard', 4), ('bo', 'Pry', 1);
  INSERT INTO tags (name) VALUES ('fruit'), ('jam');
  INSERT INTO notes_tags VALUES (1, 1), (4, 1)";

pub struct Site {
    pub process: Running,
    pub url: String,
    pub app: App,
}

impl Site {
    /// Notes 1 to 3 are ann's, and 4 is bo's. Nobody has an account yet.
    pub async fn start(settings: &[(&str, &str)]) -> Self {
        Self::of(Self::app().await, settings).await
    }

    pub async fn of(app: App, settings: &[(&str, &str)]) -> Self {
        let (process, url) = listening(&mut serving(&app, "serve", settings)).await;
        Self { process, url, app }
    }

    pub async fn app() -> App {
        Self::app_with("").await
    }

    /// With further properties in `notes`, each followed by a comma.
    pub async fn app_with(properties: &str) -> App {
        let source = COLLECTIONS.replace("rating: {", &format!("{properties}rating: {{"));
        let app = App::of_common(&source).await;
        app.sql(ROWS).await;
        app
    }

    /// On a Postgres of the test's own. `app.database` has no part in it.
    pub async fn on(postgres: &Postgres, app: App, settings: &[(&str, &str)]) -> Self {
        let url = postgres.url();
        app.run(&format!("db push --database-url {url}")).await.success();
        postgres.sql(ROWS).await;
        Self::of(app, &[&[("DATABASE_URL", &*url)], settings].concat()).await
    }

    /// One more instance on the same database, and its URL.
    pub async fn twin(&self, settings: &[(&str, &str)]) -> (Running, String) {
        listening(&mut serving(&self.app, "serve", settings)).await
    }

    pub fn log(&self) -> String {
        self.app.files.read("/server.log")
    }

    pub fn stranger(&self) -> Visitor {
        Visitor::at(&self.url)
    }

    pub fn holder(&self, token: &str) -> Visitor {
        self.stranger().holding(token)
    }

    pub fn service(&self) -> Visitor {
        self.holder(SERVICE_KEY)
    }

    /// Makes an account, and signs in to it.
    pub async fn person(&self, uid: &str, roles: &[&str]) -> Visitor {
        let account = json!({ "uid": uid, "email": format!("{uid}@app.test"), "password": PASSWORD, "roles": roles });
        self.service().send("POST /api/admin/users", account).await.is(201);
        self.signed_in(&self.sign_in(uid, PASSWORD).await.is(200))
    }

    pub async fn sign_in(&self, uid: &str, password: &str) -> Reply {
        self.stranger()
            .send(
                "POST /api/auth/login",
                json!({ "email": format!("{uid}@app.test"), "password": password }),
            )
            .await
    }

    pub fn signed_in(&self, session: &Value) -> Visitor {
        self.holder(text(&session["tokens"]["accessToken"]))
    }

    /// A service's key, and its id.
    pub async fn key(&self, scopes: &[&str], roles: &[&str]) -> (Visitor, String) {
        let fields = json!({ "name": "a key", "scopes": scopes, "roles": roles });
        let key =
            self.service().send("POST /api/admin/api-keys", fields).await.is(201)["key"].take();
        (self.holder(text(&key["key"])), text(&key["id"]).to_owned())
    }

    pub async fn client(&self) -> Client {
        let metadata = json!({ "redirect_uris": [REDIRECT], "client_name": "Assistant", "token_endpoint_auth_method": "none" });
        let registered = self.stranger().send("POST /api/oauth/register", metadata).await.is(201);
        self.known_client(text(&registered["client_id"]))
    }

    pub fn known_client(&self, id: &str) -> Client {
        Client { id: id.to_owned(), visitor: self.stranger() }
    }

    /// An assistant that a person has allowed these scopes.
    pub async fn assistant(&self, person: &Visitor, scope: &str) -> Visitor {
        self.holder(text(&self.client().await.tokens(person, scope).await["access_token"]))
    }
}

/// An empty value takes a setting away.
pub fn serving(app: &App, verb: &str, settings: &[(&str, &str)]) -> Command {
    let mut command = command(app.files.root(), &[verb, "--port", "0", "--host", "127.0.0.1"]);
    let usual = [
        ("DATABASE_URL", app.database.url()),
        ("JWT_SECRET", JWT_SECRET),
        ("REBASE_SERVICE_KEY", SERVICE_KEY),
        ("REBASE_MCP_ENABLED", "true"),
        ("REBASE_PUBLIC_URL", ISSUER),
        ("REBASE_POOL_SIZE", "2"),
    ];
    let log =
        File::options().create(true).append(true).open(app.files.path("/server.log")).unwrap();
    command.envs(usual).envs(settings.iter().copied()).stderr(log);
    command
}

pub async fn listening(command: &mut Command) -> (Running, String) {
    let mut process = Running::start(command);
    let log = command.as_std().get_current_dir().unwrap().join("server.log");
    let line = process.line().await.unwrap_or_else(|| panic!("{:?}", std::fs::read_to_string(log)));
    (process, line.strip_prefix("Listening on ").unwrap().to_owned())
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[derive(Clone)]
pub struct Visitor {
    pub token: String,
    url: String,
    headers: HeaderMap,
    http: reqwest::Client,
}

impl Visitor {
    pub fn at(url: &str) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        Self {
            token: String::new(),
            url: url.to_owned(),
            headers: HeaderMap::new(),
            http: client.build().unwrap(),
        }
    }

    /// The same visitor, at another instance.
    pub fn on(&self, url: &str) -> Self {
        Self { url: url.to_owned(), ..self.clone() }
    }

    pub fn holding(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.with("authorization", &format!("Bearer {token}")) }
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut this = self.clone();
        this.headers.insert(header, value.parse().unwrap());
        this
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "").await
    }

    /// `line` is a method and a path.
    pub async fn send(&self, line: &str, body: impl std::fmt::Display) -> Reply {
        self.try_send(line, body).await.unwrap()
    }

    pub async fn try_send(
        &self,
        line: &str,
        body: impl std::fmt::Display,
    ) -> reqwest::Result<Reply> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let response = request.headers(self.headers.clone()).body(body.to_string()).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Reply { line: line.to_owned(), status, headers, body: response.text().await? })
    }

    pub async fn form(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        self.send(&format!("POST {path}"), serde_urlencoded::to_string(fields).unwrap()).await
    }

    /// The file comes first, as Rebase's client sends it.
    pub async fn upload(&self, key: &str, media_type: &str, content: &str) -> Reply {
        let field = |name: &str, rest: &str, value: &str| {
            format!(
                "--edge\r\nContent-Disposition: form-data; name=\"{name}\"{rest}\r\n\r\n{value}\r\n"
            )
        };
        let file = field(
            "file",
            &format!("; filename=\"given.txt\"\r\nContent-Type: {media_type}"),
            content,
        );
        let form = [
            file,
            field("key", "", key),
            field("metadata_author", "", "Zoë 100%"),
            "--edge--\r\n".to_owned(),
        ]
        .concat();
        self.with("content-type", "multipart/form-data; boundary=edge")
            .send("POST /api/storage/upload", form)
            .await
    }

    pub async fn ids(&self, path: &str) -> Value {
        column(&self.get(path).await.is(200), "id")
    }

    pub async fn rpc(&self, method: &str, parameters: Value) -> Reply {
        self.send(
            "POST /mcp",
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": parameters }),
        )
        .await
    }

    pub async fn try_tool(&self, name: &str, arguments: Value) -> Reply {
        self.rpc("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    /// The JSON in the envelope.
    pub async fn tool(&self, name: &str, arguments: Value) -> Value {
        let reply = self.try_tool(name, arguments).await.is(200);
        let inside =
            reply["result"]["content"][0]["text"].as_str().and_then(rebase::mcp::unwrap_envelope);
        serde_json::from_str(inside.unwrap_or_else(|| panic!("{name}: {reply}"))).unwrap()
    }

    pub async fn tool_error(&self, name: &str, arguments: Value) -> String {
        let reply = self.try_tool(name, arguments).await.is(200);
        assert_eq!(reply["result"]["isError"], true, "{name}: {reply}");
        text(&reply["result"]["content"][0]["text"]).to_owned()
    }

    /// The ids of the notes that `/mcp` shows.
    pub async fn notes(&self) -> Value {
        column(&self.tool("query_collection", json!({ "collection": "notes" })).await, "id")
    }

    pub async fn is_shut_out_of_mcp(&self) -> bool {
        self.try_tool("query_collection", json!({ "collection": "notes" })).await.status == 401
    }
}

#[derive(Debug)]
pub struct Reply {
    line: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}: {}", self.line, self.body);
        self.json()
    }

    /// Asserts the code, in REST's form or in OAuth's, and returns the error.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str) -> Value {
        let error = self.is(status)["error"].take();
        assert_eq!(error.get("code").unwrap_or(&error), code, "{}: {}", self.line, self.body);
        error
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// A parameter of the URL that it redirects to.
    #[track_caller]
    pub fn redirected(&self, name: &str) -> String {
        let url = Url::parse(self.header("location")).unwrap_or_else(|_| panic!("{self:#?}"));
        url.query_pairs()
            .find(|(own, _)| own == name)
            .map_or_default(|(_, value)| value.into_owned())
    }

    /// A hidden field of the page's form.
    #[track_caller]
    pub fn field(&self, name: &str) -> &str {
        let rest = self.body.split_once(&format!(r#"name="{name}" value=""#));
        rest.unwrap_or_else(|| panic!("no {name} in {self:#?}")).1.split('"').next().unwrap()
    }
}

/// An OAuth client. In `changes`, a value replaces the usual one.
pub struct Client {
    pub id: String,
    pub visitor: Visitor,
}

impl Client {
    pub async fn ask(&self, changes: &[(&str, &str)]) -> Reply {
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(VERIFIER));
        let usual = [
            ("response_type", "code"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("state", "a&b c"),
            ("redirect_uri", REDIRECT),
            ("resource", RESOURCE),
        ];
        self.visitor.get(&format!("/api/oauth/authorize?{}", self.encoded(&usual, changes))).await
    }

    pub async fn decide(&self, page: &Reply, fields: &[(&str, &str)]) -> Reply {
        let usual = [("request_token", page.field("request_token")), ("decision", "allow")];
        self.visitor.send("POST /api/oauth/authorize/decision", self.encoded(&usual, fields)).await
    }

    pub async fn code(&self, person: &Visitor, scope: &str) -> String {
        self.decide(&self.ask(&[("scope", scope)]).await, &[("session_token", &person.token)])
            .await
            .redirected("code")
    }

    pub async fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> Reply {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT),
        ];
        self.visitor.send("POST /api/oauth/token", self.encoded(&usual, changes)).await
    }

    pub async fn tokens(&self, person: &Visitor, scope: &str) -> Value {
        self.redeem(&self.code(person, scope).await, &[]).await.is(200)
    }

    pub async fn refresh(&self, tokens: &Value, changes: &[(&str, &str)]) -> Reply {
        let usual =
            [("grant_type", "refresh_token"), ("refresh_token", text(&tokens["refresh_token"]))];
        self.visitor.send("POST /api/oauth/token", self.encoded(&usual, changes)).await
    }

    pub fn on(&self, url: &str) -> Self {
        Self { id: self.id.clone(), visitor: self.visitor.on(url) }
    }

    pub fn using(&self, tokens: &Value) -> Visitor {
        self.visitor.holding(text(&tokens["access_token"]))
    }

    fn encoded(&self, usual: &[(&str, &str)], changes: &[(&str, &str)]) -> String {
        let all: indexmap::IndexMap<_, _> =
            [("client_id", &*self.id)].iter().chain(usual).chain(changes).copied().collect();
        serde_urlencoded::to_string(all).unwrap()
    }
}
