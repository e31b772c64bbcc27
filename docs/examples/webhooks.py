"""A FastAPI service that tells its subscribers of each payment. docs/fastapi.md explains it."""

import os
from contextlib import asynccontextmanager
from decimal import Decimal
from uuid import UUID, uuid4

import httpx
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from tick import Fail, Result, Tick, current
from tick.errors import NotFound

engine = create_async_engine(os.environ["DATABASE_URL"])  # postgresql+asyncpg://…
Session = async_sessionmaker(engine)
jobs = Tick(engine.url)
client = httpx.AsyncClient(timeout=10)


class Base(DeclarativeBase):
    pass


class Subscriber(Base):
    __tablename__ = "subscriber"
    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    url: Mapped[str]


class Payment(Base):
    __tablename__ = "payment"
    id: Mapped[UUID] = mapped_column(primary_key=True)
    amount: Mapped[Decimal]


class Paid(BaseModel):
    id: UUID
    amount: Decimal


@jobs.task(retries=5, retry_on=httpx.HTTPError, timeout="30s", rate="30000/m", concurrency=20)
async def deliver(url: str, event: Paid | None = None) -> int:
    body = {"type": "paid", **event.model_dump(mode="json")} if event else {"type": "hello"}
    response = await client.post(url, json=body, headers={"Idempotency-Key": current().task})
    if response.status_code == 410:
        raise Fail("the subscriber is gone")
    return response.raise_for_status().status_code


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/subscribers")
async def subscribe(url: str) -> str:
    async with Session.begin() as session:
        session.add(Subscriber(url=url))
        return await deliver.using(connection=session).aenqueue(url)


@api.post("/payments")
async def pay(event: Paid) -> int:
    try:
        async with Session.begin() as session:
            urls = await session.scalars(select(Subscriber.url))
            session.add(Payment(id=event.id, amount=event.amount))
            deliveries = [{"url": url, "event": event} for url in urls]
            return await jobs.aenqueue_many(deliver, deliveries, connection=session)
    except IntegrityError:
        raise HTTPException(409, "This payment is known already.") from None


@api.get("/deliveries/{name}")
async def delivery(name: str) -> Result:
    try:
        return await jobs.aresult(name)
    except NotFound:
        raise HTTPException(404) from None
