"""The dashboard, and the guard against other pages, in Chromium."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import polars as pl
from playwright.sync_api import expect
from service_rig import named, readings

MARKUP = '<img src=x onerror="alert(1)">/..'
expect.set_options(timeout=45_000)


def test_the_dashboard_shows_a_large_fleet_and_asks_no_other_site(serve, browser, closing):
    node = serve("--timezone", "UTC", METERCAST_WRITE_TOKEN="s3cret")
    node.http.headers["Authorization"] = "Bearer s3cret"
    page, faults = closing(browser.new_context()).new_page(), []
    page.on("request", lambda request: request.url.startswith(f"{node.url}/") or faults.append(request.url))
    page.on("console", lambda message: message.type == "error" and "401" not in message.text and faults.append(message))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.goto(node.url)
    page.fill("#token", "s3cret")
    page.press("#token", "Enter")
    expect(page.locator("#summary")).to_contain_text("No readings yet")

    node.post(pl.concat([readings(named("home", 4), 0, 4 * 480), readings(pl.Series([MARKUP]), 0, 100)]))
    node.post(readings(named("new", 2000), 2000 * 479, 2000))
    expect(page.locator("#tiles")).to_contain_text("2,005")
    expect(page.locator("#meters tr")).to_have_count(50)
    for chart in ("total", "meter", "accuracy"):
        expect(page.locator(f"#{chart} .scatterlayer .trace").nth(1)).to_be_attached()
    expect(page.locator("#updates")).to_contain_text("epochs")

    page.check("#unhealthy")
    expect(page.locator("#meters .unhealthy").first).to_have_text("silent")
    page.uncheck("#unhealthy")
    page.fill("#search", "HOME000002")
    expect(page.locator("#meters tr")).to_have_count(1)
    page.click("#meters button")
    expect(page.locator("#meter-title")).to_have_text("Meter home000002")
    drawn = page.evaluate("document.getElementById('meter').data.find((trace) => trace.name === 'actual').y")
    assert drawn == [each["value"] for each in node.http.get("/v1/meters/home000002/readings").json()][-144:]
    page.fill("#search", "<img")
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator("#meter-title")).to_have_text(f"Meter {MARKUP}")
    assert faults == []
    node.kill()
    expect(page.locator("#alert")).to_contain_text("does not answer")


def test_a_page_on_another_port_can_neither_write_nor_read(serve, browser, closing, tmp_path):
    node, page = serve(), closing(browser.new_context()).new_page()
    (tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        outcomes = page.evaluate(
            """async (url) => {
              const body = '[{"meter": "forged", "time": "2024-01-01T00:00Z", "value": 1}]';
              const post = { method: "POST", body, headers: { "Content-Type": "application/json" } };
              const tries = [fetch(`${url}/v1/status`), fetch(`${url}/v1/readings`, post),
                             fetch(`${url}/v1/readings`, { ...post, mode: "no-cors" })];
              return (await Promise.allSettled(tries)).map((each) => each.status);
            }""",
            node.url,
        )
        page.close()
        other.shutdown()
    assert outcomes == ["rejected"] * 3
    assert node.status()["readings"] == 0
