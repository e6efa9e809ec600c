"""A stand-in for Coinbase Exchange on loopback, which misbehaves on request."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from datetime import UTC, datetime

from aiohttp import web

JUNK = ['{"type":"auction"}', '{"type":"ticker","price":', "[]", '{"type":"match","size":"x"}', ""]


def ticker(product, trade_id, when, price="100.01", size="0.5", side="buy"):
    stamp = when if isinstance(when, str) else f"{when:%Y-%m-%dT%H:%M:%S.%f}Z"
    return {
        "type": "ticker",
        "sequence": trade_id * 7,
        "product_id": product,
        "price": price,
        "open_24h": "104763.2",
        "volume_24h": "5461.74127717",
        "low_24h": "102422.43",
        "high_24h": "105504.83",
        "volume_30d": "222137.61075405",
        "best_bid": price,
        "best_bid_size": size,
        "best_ask": price,
        "best_ask_size": size,
        "side": side,
        "time": stamp,
        "trade_id": trade_id,
        "last_size": size,
    }


def make_match(trade):
    """The same trade as the `matches` channel gives it, from the maker's side."""
    kept = {name: trade[name] for name in ("trade_id", "sequence", "product_id", "time", "price")}
    side = {"buy": "sell", "sell": "buy"}[trade["side"]]
    return {"type": "match", **kept, "size": trade["last_size"], "side": side}


class Exchange:
    """`tape` holds every trade made. Trading goes on at `rate`, whoever is listening."""

    def __init__(self, products, seed=0):
        self.tape = {product: [] for product in products}
        self.rate = 0
        self.mischief = 0.0  # the chance of each fault, for each message or request
        self.stalled = False
        self.history_down = False
        self.refusals = 0  # handshakes to answer with 429
        self.events = Counter()
        self._random = random.Random(seed)
        self._sockets = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def trade(self, product, when=None):
        """Put a trade on the tape without telling any listener."""
        tape, chance = self.tape[product], self._random
        price, size = f"{chance.uniform(90, 110):.2f}", f"0.{chance.randrange(1, 10**8):08}"
        side = chance.choice(["buy", "sell"])
        tape.append(ticker(product, len(tape) + 1, when or datetime.now(UTC), price, size, side))
        return tape[-1]

    def pause(self):
        """Stop trading. On return the tape is final."""
        self.rate = 0
        self._call(asyncio.sleep(0))

    def disconnect(self):
        self._call(self._disconnect())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application()
        app.add_routes([web.get("/", self._feed), web.get("/products/{id}/trades", self._history)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        port = self._runner.addresses[0][1]
        self.url, self.rest_url = f"ws://127.0.0.1:{port}", f"http://127.0.0.1:{port}"
        self._trading = asyncio.create_task(self._keep_trading())

    async def _stop(self):
        self._trading.cancel()
        await self._disconnect()
        await self._runner.cleanup()

    async def _disconnect(self):
        for request, _ in self._sockets.values():
            if request.transport:
                request.transport.abort()

    async def _feed(self, request):
        if self.refusals:
            self.refusals -= 1
            raise web.HTTPTooManyRequests
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        asked = await socket.receive_json(timeout=5)
        self.events["connections"] += 1
        if unknown := set(asked["product_ids"]) - self.tape.keys():
            reason = f"{unknown.pop()} is not a valid product"
            await socket.send_json(
                {"type": "error", "message": "Failed to subscribe", "reason": reason}
            )
            return socket
        await socket.send_json({"type": "subscriptions", "channels": asked["channels"]})
        for product in asked["product_ids"]:
            for last in self.tape[product][-1:]:
                await socket.send_json(last)
                await socket.send_json(make_match(last) | {"type": "last_match"})
        self._sockets[socket] = request, asked["product_ids"]
        try:
            async for _ in socket:
                pass
        finally:
            del self._sockets[socket]
        return socket

    async def _history(self, request):
        product = request.match_info["id"]
        if product not in self.tape:
            raise web.HTTPNotFound
        if self.history_down or self._happens("rate limits", 3):
            self.events["refused pages"] += 1
            raise web.HTTPTooManyRequests
        if self._happens("broken pages", 3):
            return web.Response(text='[{"trade_id":')
        end = max(int(request.query.get("after", len(self.tape[product]) + 1)) - 1, 0)
        page = self.tape[product][max(end - min(int(request.query["limit"]), 1000), 0) : end]
        fields = ("time", "trade_id", "price", "size", "side")
        return web.json_response(
            [{f: m[f] for f in fields} for m in map(make_match, reversed(page))]
        )

    async def _keep_trading(self):
        owed, then, beaten = 0, time.monotonic(), 0
        while True:
            await asyncio.sleep(0.01)
            now = time.monotonic()
            count, owed = divmod(owed + (now - then) * self.rate, 1)
            then = now
            trades = [self.trade(self._random.choice(list(self.tape))) for _ in range(int(count))]
            messages = [message for trade in trades for message in (make_match(trade), trade)]
            if now - beaten > 0.3:
                beaten = now
                messages += [
                    {"type": "heartbeat", "product_id": product, "last_trade_id": len(tape)}
                    for product, tape in self.tape.items()
                ]
            for socket, (_, products) in [] if self.stalled else list(self._sockets.items()):
                await self._send(socket, [m for m in messages if m["product_id"] in products])

    async def _send(self, socket, messages):
        texts = []
        for text in map(json.dumps, messages):
            texts += [] if self._happens("drops") else [text] * (1 + self._happens("repeats"))
            texts += [self._random.choice(JUNK)] * self._happens("junk")
        if self._happens("reorderings", 3):
            self._random.shuffle(texts)
        try:
            for text in texts:
                await socket.send_str(text)
        except ConnectionError:
            pass

    def _happens(self, fault, weight=1):
        happens = bool(self.mischief) and self._random.random() < self.mischief * weight
        self.events[fault] += happens
        return happens
