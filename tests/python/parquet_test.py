"""Tables that pandas, Polars and DuckDB have written, as Parquet and as CSV."""

import csv
import datetime
import decimal
import gzip
import io
import json
import random
import shutil

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny_models as tiny
from safetensors.numpy import load_file

ROWS = 3000


def sets(settings):
    return [word for setting in settings for word in ("--set", setting)]


def inspect(cluster, path, *settings):
    return json.loads(cluster.tandem("data", "inspect", path, "--json", *sets(settings)))


def refusal(cluster, path, *settings):
    done = cluster.tandem("data", "inspect", path, *sets(settings), check=False)
    assert done.returncode == 2, done
    return done.stderr


def run(cluster, job, *settings, check=True):
    (cluster.folder / "job.txtpb").write_text(f"batch_size: 16 workers: 1 {job}")
    words = ["run", "job.txtpb", "--dir", "out", "--report", "report.json", "--servers", 1]
    done = cluster.tandem(*words, *sets(settings), check=False)
    assert (done.returncode == 0) == check, done.stderr
    return done.stderr


def predictions(cluster, path, *flags):
    output = cluster.tandem("predict", "out/model.safetensors", path, *flags)
    return list(csv.DictReader(io.StringIO(output)))


def every_type():
    rng = np.random.default_rng(1)

    def holed(values, kind=None):
        return pa.array(values, kind, mask=rng.random(ROWS) < 0.1)

    micros = rng.integers(-(10**15), 2 * 10**15, ROWS)
    return pa.table(
        {
            "whole": rng.integers(-(2**40), 2**40, ROWS),
            "holed": holed(rng.integers(0, 100, ROWS), pa.int32()),
            "small": rng.integers(0, 255, ROWS).astype(np.uint8),
            "double": holed(rng.normal(size=ROWS) * 10.0 ** rng.integers(-9, 9, ROWS)),
            "nan": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(size=ROWS)),
            "float": (rng.normal(size=ROWS) * 10.0 ** rng.integers(-9, 6, ROWS)).astype("f4"),
            "money": [decimal.Decimal(int(n)).scaleb(-2) for n in rng.integers(-999, 10**9, ROWS)],
            "flag": holed(rng.random(ROWS) < 0.5),
            "word": holed(rng.choice(["crème", 'a "b", c', "x\ny", "東京"], ROWS)),
            "coded": pa.array(rng.choice(["z", "y", "x"], ROWS)).dictionary_encode(),
            "day": holed(rng.integers(-9000, 25000, ROWS).astype("datetime64[D]")),
            "naive": holed(micros.astype("datetime64[us]")),
            "zoned": pa.array(abs(micros), pa.timestamp("us", "Asia/Kolkata")),
            "clock": pa.array(abs(micros) % 86_400_000_000, pa.time64("us")),
            "nothing": pa.nulls(ROWS, pa.string()),
            "label": rng.random(ROWS) < 0.5,
        }
    )


def save_every_way(table, folder):
    frame, polars = table.to_pandas(), pl.from_arrow(table)
    indexed = frame.set_axis(np.arange(len(frame))[::-1] ** 2)
    frame.to_csv(folder / "pandas.csv", index=False)
    frame.to_csv(folder / "pandas-index.csv")
    floats = frame.astype({"money": float}) if "money" in frame else frame
    floats.to_csv(folder / "pandas-german.csv", sep=";", decimal=",")
    frame.to_parquet(folder / "pandas.parquet")
    indexed.to_parquet(folder / "pandas-index.parquet", compression="gzip")
    polars.write_csv(folder / "polars.csv")
    polars.with_row_index().write_parquet(folder / "polars.parquet", row_group_size=700)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.from_arrow(table).write_csv(str(folder / "duckdb.csv"))
    database.from_arrow(table).write_parquet(str(folder / "duckdb.parquet"))
    pq.write_table(table, folder / "plain.parquet", use_dictionary=False, data_page_size=999)
    pq.write_table(
        table, folder / "fallback.parquet", dictionary_pagesize_limit=9, write_batch_size=9
    )
    pq.write_table(
        table, folder / "int96", use_deprecated_int96_timestamps=True, store_schema=False
    )
    (folder / "parts").mkdir()
    (folder / "parts" / "_SUCCESS").touch()
    for part in range(3):
        rows = table.slice(part * -(-len(table) // 2), -(-len(table) // 2))
        pq.write_table(rows, folder / "parts" / f"{part}.parquet", compression="zstd")
    return [*folder.iterdir(), folder / "parts" / "*"]


def test_a_table_has_one_digest_and_the_figures_that_pandas_finds(bare, tmp_path_factory):
    table = every_type()
    files = save_every_way(table, tmp_path_factory.mktemp("saved"))
    found = {file.name: inspect(bare, file) for file in files}
    digests = {name: summary["digest"] for name, summary in found.items()}
    assert digests == dict.fromkeys(digests, digests["pandas.csv"])

    frame = table.to_pandas()
    columns = {column["name"]: column for column in found["duckdb.parquet"]["columns"]}
    assert {name: each["missing"] for name, each in columns.items()} == dict(
        frame.drop(columns="label").isna().sum()
    )
    for name in ["whole", "holed", "small", "double", "nan", "float", "money"]:
        assert columns[name]["mean"] == pytest.approx(frame[name].astype(float).mean(), rel=1e-5)
    for name in ["day", "naive", "zoned"]:
        mean = pd.to_datetime(frame[name], utc=True).mean().timestamp()
        assert (columns[name]["kind"], columns[name]["mean"]) == ("date", pytest.approx(mean))
    assert [columns[name]["categories"] for name in ["flag", "word", "coded"]] == [2, 4, 3]


@pytest.mark.parametrize(
    "settings",
    [
        ["data.categorical=['user_id','score']", "data.missing='-1'"],
        ["data.format=RATINGS", "data.label=score"],
        ["data.missing='-1'", "data.ignore='item'"],
    ],
)
def test_ids_and_codes_are_the_same_in_every_file(bare, tmp_path_factory, settings):
    rows = range(90)
    table = pa.table(
        {
            "user_id": [None if i % 11 == 0 else i % 9 - 1 for i in rows],
            "item": [2**62 + i % 7 for i in rows],
            "score": [i % 4 / 2 for i in rows],
            "label": [i % 2 for i in rows],
        }
    )
    files = save_every_way(table, tmp_path_factory.mktemp("saved"))
    digests = {file.name: inspect(bare, file, *settings)["digest"] for file in files}
    assert digests == dict.fromkeys(digests, digests["pandas.csv"])


def test_an_index_and_a_row_of_totals_read_as_in_csv(bare):
    frame = pd.DataFrame({"x": [3.5, 1, 4, 1, 5], "label": [9, 2, 6, 5, 3.5]})
    frame.to_csv(bare.folder / "clean.csv", index=False)
    ranged = frame.set_axis(pd.RangeIndex(10, 20, 2, name="year"))
    totalled = frame.set_axis(list("abcde"))
    totalled.loc["Total"] = totalled.sum()
    for each in [ranged, ranged.set_axis(pd.Index(list("vwxyv"), name="kind")), totalled]:
        each.to_csv(bare.folder / "t.csv")
        each.to_parquet(bare.folder / "t.parquet")
        assert inspect(bare, "t.parquet")["digest"] == inspect(bare, "t.csv")["digest"]
    assert inspect(bare, "t.parquet")["digest"] == inspect(bare, "clean.csv")["digest"]


def test_the_folders_of_partitions_are_columns(bare):
    frame = pd.DataFrame(
        {"x": range(40), "label": [0, 1] * 20, "year": [2024] * 20 + [2025] * 20}
    ).assign(town=(["a/b"] * 10 + ["c"] * 10) * 2)
    frame.to_csv(bare.folder / "t.csv", index=False)
    frame.to_parquet(bare.folder / "pandas", partition_cols=["year", "town"], index=False)
    pl.from_pandas(frame).write_parquet(bare.folder / "polars", partition_by=["year", "town"])
    duckdb.from_df(frame).write_parquet(str(bare.folder / "duck"), partition_by=["year", "town"])
    for path in ["pandas", "polars/", "duck", "duck/*", "duck/year=*/*/*.parquet"]:
        assert inspect(bare, path)["digest"] == inspect(bare, "t.csv")["digest"], path


def test_bad_files_give_the_file_the_column_and_the_cause(bare):
    table = pa.table({"x": np.arange(5000.0), "word": ["a", "b"] * 2500, "label": [0, 1] * 2500})
    path = bare.folder / "t.parquet"
    pq.write_table(table, path, write_page_checksum=True)
    good = path.read_bytes()
    page = pq.read_metadata(path).row_group(0).column(2).dictionary_page_offset
    for contents, message in [
        (good[:-100], "t.parquet is cut short"),
        (b"", "t.parquet is empty"),
        (b"x,label\n1,0\n", "t.parquet is not Parquet"),
        (gzip.compress(good), "run gunzip"),
        (good[:-300] + b"\xff" * 292 + good[-8:], "t.parquet: its footer is damaged"),
        (good[: page - 2] + b"!!" + good[page:], 'column "word" of row group 1 is damaged'),
    ]:
        path.write_bytes(contents)
        assert message in refusal(bare, path)
    for column, values, message in [
        ("x", [1, np.inf], 't.parquet, row 2: column "x" holds numbers, but "inf"'),
        ("label", [1, None], 't.parquet, row 2: the label, in column "label", is empty'),
        ("x", [{"a": 1}, {"a": 2}], 'column "x" has the type "struct<a: int64>"'),
        ("x", [[0.5], [0.25]], "give each value a column of its own"),
        ("x", [[1], [1] * 20000], 'row 2: the list in column "x" is over the limit of 16384'),
        ("label", [[1], [0]], 'column "label" holds lists'),
    ]:
        pq.write_table(pa.table({"x": [1, 2], "label": [0, 1], column: values}), path)
        assert message in refusal(bare, path, "data.label=label")

    (bare.folder / "d").mkdir()
    pq.write_table(table, bare.folder / "d" / "0.parquet")
    for other, message in [
        (table.drop_columns("word"), 'd/1.parquet: column "word" is missing'),
        (table.append_column("more", table["x"]), 'column "more" is not in d/0.parquet'),
        (table.set_column(1, "word", table["label"]), '"int64" here and "string" in d/0.parquet'),
    ]:
        pq.write_table(other, bare.folder / "d" / "1.parquet")
        assert message in refusal(bare, "d")
    assert inspect(bare, "d", "data.ignore='word'")["rows"] == 10000


def test_damage_anywhere_gives_rows_or_an_error_that_names_the_file(bare):
    table = (
        every_type().slice(0, 50).append_column("tags", [[["a", "b"], [], None] * 16 + [[]] * 2])
    )
    pq.write_table(table, bare.folder / "t.parquet", compression="none")
    good, rng = (bare.folder / "t.parquet").read_bytes(), random.Random(1)
    for _ in range(40):
        damaged = bytearray(good)
        for _ in range(3):
            damaged[rng.randrange(len(good))] = rng.randrange(256)
        (bare.folder / "t.parquet").write_bytes(damaged)
        done = bare.tandem("data", "inspect", "t.parquet", check=False)
        assert done.returncode == 0 or (done.returncode == 2 and "t.parquet" in done.stderr), done


@pytest.mark.parametrize("first, second", [("a", "b"), (["a"], ["b"])])
def test_an_index_beyond_the_dictionary_is_damage(bare, first, second):
    path = bare.folder / "t.parquet"
    table = pa.table({"x": [first] * 50 + [second] * 50, "label": [0, 1] * 50})
    pq.write_table(table, path, compression="none")
    # The width of an index in bits, and then each run's doubled length and its index.
    good, damaged = bytes([1, 100, 0, 100, 1]), bytes([8, 100, 0, 100, 200])
    assert path.read_bytes().count(good) == 1
    path.write_bytes(path.read_bytes().replace(good, damaged))
    assert 'column "x" of row group 1 is damaged' in refusal(bare, path)


def test_a_file_that_expands_too_far_is_refused(bare):
    zeros = pa.chunked_array([np.zeros(1 << 20, np.int8)] * 70)
    pq.write_table(
        pa.table({"x": zeros, "label": zeros}),
        bare.folder / "rows.parquet",
        row_group_size=1 << 26,
        max_rows_per_page=1 << 26,
    )
    long = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["a" * (1 << 20)])
    pq.write_table(pa.table({"text": long}), bare.folder / "text.parquet", compression="zstd")
    for name in ["rows.parquet", "text.parquet"]:
        assert "takes the file beyond the limit of 1024 MiB" in refusal(bare, name)


def clicks(rows=600):
    """The label is whether the bag has an "a"."""
    rng = random.Random(1)
    bags = [rng.choices("abcdef", k=rng.randrange(5)) for _ in range(rows)]
    return pa.table(
        {
            "id": [f"row{i}" for i in range(rows)],
            "tags": bags,
            "user_id": [i % 5 for i in range(rows)],
            "seen": [None if i % 3 == 0 else [i % 7, None, 2**60] for i in range(rows)],
            "label": [int("a" in bag) for bag in bags],
        }
    )


@pytest.mark.parametrize("model", ["linear", "factorization_machine", "deepfm"])
def test_models_learn_from_lists_whatever_their_order(bare, model):
    table = clicks()
    pq.write_table(table, bare.folder / "t.parquet")
    job = f"model {{ {model} {{}} }} data {{ train: 't.parquet' ignore: 'id' }}"
    run(bare, job, "stop.epochs=15", "optimizer={adamw{} learning_rate:0.02}")
    tested = json.loads(bare.tandem("eval", "out/model.safetensors", "t.parquet", "--json"))
    assert tested["accuracy"] > 0.97

    turned = pl.from_arrow(table).with_columns(pl.col("tags").list.reverse()).drop("label")
    turned.reverse().write_parquet(bare.folder / "turned.parquet")
    rows = predictions(bare, "t.parquet", "--keep", "id")
    assert [row["id"] for row in rows] == table["id"].to_pylist()
    assert predictions(bare, "turned.parquet", "--keep", "id")[::-1] == rows


def test_a_bag_of_one_key_said_twice_trains_deepfm_as_that_key_does(bare):
    words = ["abc"[i % 3] for i in range(200)]
    weights = []
    for tags in [
        words,
        [[word] for word in words],
        [[word] * (1 + i % 4) for i, word in enumerate(words)],
    ]:
        table = pa.table({"tags": tags, "x": range(200), "label": [i % 3 % 2 for i in range(200)]})
        pq.write_table(table, bare.folder / "t.parquet")
        model = "model { deepfm { hidden: 8 machine { init_deviation: 0.001 l2: 0 } } }"
        job = f"{model} data {{ train: 't.parquet' }} stop {{ steps: 5 }} sync {{ bsp {{}} }}"
        shutil.rmtree(bare.folder / "out", ignore_errors=True)
        run(bare, job, "optimizer={sgd{} learning_rate:0.1}", "table={sgd{} learning_rate:0.1}")
        weights.append(load_file(bare.folder / "out" / "model.safetensors"))
    for name, tensor in weights[0].items():
        np.testing.assert_allclose(weights[1][name], tensor, atol=1e-7, err_msg=name)
        # The keys of a bag also meet each other, which adds a little to the vectors.
        np.testing.assert_allclose(weights[2][name], tensor, atol=4e-4, err_msg=name)


def test_documents_and_chats_read_as_json_lines_do(bare):
    tiny.save_model(bare.folder / "base", "llama3")
    tokenizer = "data.tokenizer=base"
    records = tiny.records(1)
    texts = [{"text": 'a "b"\\\t\x01é\nc'}, {"text": None}, {"text": "d"}]
    chats = [each for each in records if "messages" in each]
    pairs = [each for each in records if isinstance(each.get("prompt"), str)]
    for rows, settings in [
        (texts, []),
        (texts, [tokenizer]),
        (chats, [tokenizer]),
        (pairs, [tokenizer]),
    ]:
        tiny.write_lines(bare.folder / "t.jsonl", [row for row in rows if row != {"text": None}])
        expected = inspect(bare, "t.jsonl", *settings)["digest"]
        table = pa.Table.from_pylist(rows)
        pq.write_table(table, bare.folder / "arrow.parquet")
        pl.from_arrow(table).write_parquet(bare.folder / "polars.parquet")
        for name in ["arrow.parquet", "polars.parquet"]:
            assert inspect(bare, name, *settings)["digest"] == expected
    pq.write_table(pa.table({"body": ["abc", "abd"] * 500}), bare.folder / "t.parquet")
    job = "model { gpt { layers: 1 heads: 1 width: 8 context: 8 } } data { train: 't.parquet' }"
    assert "--set data.text_column=NAME" in run(bare, job, "stop.steps=2", check=False)
    assert "a vocabulary of 5" in run(bare, job, "stop.steps=2", "data.text_column=body")


def test_clicks_are_split_by_time_however_that_is_saved(bare):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "user": rng.integers(30, size=600),
            "item": rng.integers(40, size=600),
            "time": rng.integers(10**9, 2 * 10**9, size=600),
        }
    )
    frame.to_csv(bare.folder / "seconds.csv", index=False)
    frame["time"] = pd.to_datetime(frame["time"], unit="s")
    frame.to_csv(bare.folder / "american.csv", index=False, date_format="%m/%d/%Y %I:%M:%S %p")
    frame.to_parquet(bare.folder / "t.parquet")
    frame[["user"]].head(3).to_parquet(bare.folder / "users.parquet")
    rankings = []
    for name in ["seconds.csv", "american.csv", "t.parquet"]:
        shutil.rmtree(bare.folder / "out", ignore_errors=True)
        run(bare, f"model {{ ranking {{}} }} data {{ train: '{name}' }} stop {{ steps: 1 }}")
        rankings.append(predictions(bare, "users.parquet", "--top", 3))
    assert len(rankings[0]) == 9 and rankings[0] == rankings[1] == rankings[2]


def model_schema(path):
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return json.loads(header["__metadata__"]["tandem"])["schema"]


def test_row_groups_are_dealt_and_a_lost_workers_share_is_taken_up(cluster):
    days = [datetime.date(2025, 1, 1) + datetime.timedelta(i) for i in range(1000)]
    table = pa.table({"x": range(1000), "day": days, "label": [i % 2 for i in range(1000)]})
    pq.write_to_dataset(table, cluster.folder / "d", partition_cols=["label"], row_group_size=100)
    (cluster.folder / "d" / "_SUCCESS").touch()
    (cluster.folder / "job.txtpb").write_text(
        "model { linear {} } data { train: 'd' partitioned: true } workers: 2 stop { seconds: 600 }"
    )
    workers = [cluster.worker(name) for name in "ab"]
    job = cluster.tandem("submit", "job.txtpb", "--upload").strip()
    rounds = int(cluster.job(lambda job: int(job["rounds"]) > 0)["rounds"])
    workers[0].kill()
    replacement = cluster.worker("c")
    cluster.job(lambda job: "worker 0 has 500 of the 1000 rows" in replacement.output)
    rounds = int(cluster.job()["rounds"])
    cluster.job(lambda job: int(job["rounds"]) > rounds + 20)
    assert "worker 1 has 500 of the 1000 rows" in workers[1].output
    cluster.tandem("export", job, "--out", "out")
    x = model_schema(cluster.folder / "out" / "model.safetensors")["columns"][0]
    assert (int(x["count"]), x["mean"]) == (1000, pytest.approx(499.5))


def test_workers_with_files_of_their_own_must_say_so(cluster):
    for name, first in [("a", 0), ("b", 100)]:
        (cluster.folder / name).mkdir()
        table = pa.table({"x": range(first, first + 100), "label": [0, 1] * 50})
        pq.write_table(table, cluster.folder / name / "t.parquet")
        cluster.worker(name, f"data_root: '{cluster.folder / name}'")
    (cluster.folder / "job.txtpb").write_text(
        "model { linear {} } data { train: 't.parquet' partitioned: true } workers: 2 stop { steps: 5 }"
    )
    cluster.tandem("submit", "job.txtpb")
    assert (
        "data.deal_row_groups: false" in cluster.job(lambda job: job["state"] == "FAILED")["error"]
    )
    job = cluster.tandem("submit", "job.txtpb", "--set", "data.deal_row_groups=false").strip()
    cluster.job(lambda job: job["state"] == "SUCCEEDED")
    cluster.tandem("export", job, "--out", "out")
    assert int(model_schema(cluster.folder / "out" / "model.safetensors")["label"]["count"]) == 200
