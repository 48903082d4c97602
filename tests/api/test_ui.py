"""The page at `/ui`. Every request here goes to the test's own server, on loopback."""

from base64 import b64encode

from support.http import job
from support.results import parse

LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}


def password(text, user="anyone"):
    return {"Authorization": "Basic " + b64encode(f"{user}:{text}".encode()).decode()}


def statuses(api, headers):
    """Of some pages. A refusal must show nothing of the cluster."""
    replies = [api.send("GET", path, headers=headers) for path in ("/ui", "/ui/", "/ui/jobs")]
    assert all(("<h1" in each.text) == (each.status == 200) for each in replies)
    return {each.status for each in replies}


def test_it_is_the_page_of_the_store_as_it_is_now(api):
    assert "There are no nodes" in api.send("GET", "/ui").text
    api.nodes("<script>")
    api.run("giant", cpu=9000)
    page = parse(api.send("GET", "/ui").text, served=True)
    assert page.one("figcaption").text == "<script>"
    assert page.one("#waiting").records["giant"]["Why it waits"].startswith("never fits")


def test_a_browser_may_not_run_frame_or_keep_it(api):
    headers = api.send("GET", "/ui").headers
    rules = set(headers["Content-Security-Policy"].split("; "))
    assert rules >= {"default-src 'none'", "frame-ancestors 'none'", "connect-src 'self'"}
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert headers["Content-Type"] == "text/html; charset=utf-8"
    assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")


def test_the_root_leads_there_and_nothing_else_does(api):
    reply = api.send("GET", "/")
    assert (reply.status, reply.headers["Location"]) == (307, "ui")
    assert (api.send("POST", "/ui").status, api.send("GET", "/ui/other").status) == (405, 404)


def test_another_site_may_link_to_it_but_not_read_it(api):
    for headers, status in [
        ({"Sec-Fetch-Site": "none"}, 200),
        (LINK, 200),
        (LINK | {"Sec-Fetch-Dest": "iframe"}, 403),
        (LINK | {"Sec-Fetch-Mode": "cors", "Sec-Fetch-Dest": "empty"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Host": "page.example"}, 403),
        (LINK | {"Host": "page.example"}, 403),
    ]:
        assert statuses(api, headers) == {status}, headers
    assert api.send("GET", "jobs", headers=LINK).status == 403
    assert api.send("POST", "/ui", headers=LINK).status == 403


def test_with_a_token_a_browser_is_asked_for_it_as_the_password(serve):
    api = serve(token="se:cret")
    for headers, status in [
        (password("se:cret"), 200),
        (password("se:cret", user=""), 200),
        ({"X-Nomad-Token": "se:cret"}, 200),
        ({"Authorization": "Bearer se:cret"}, 200),
        ({}, 401),
        (LINK, 401),
        (password("se"), 401),
        (password(""), 401),
        ({"Authorization": "Basic not base64 \xe9"}, 401),
        (password("se:cret") | {"Origin": "https://page.example"}, 403),
    ]:
        assert statuses(api, headers) == {status}, headers
    assert api.send("GET", "/ui").headers["WWW-Authenticate"].startswith("Basic ")


def test_the_password_opens_only_the_page(serve):
    api, headers = serve(token="secret"), password("secret")
    api.refused("POST", "jobs", {"Job": job("web")}, headers, status=403)
    for path in ("jobs", "/metrics", "/uix"):
        assert api.send("GET", path, headers=headers).status == 403
    assert api.send("GET", "/ui/../v1/jobs", headers=headers).status == 404
