import json
import subprocess
import sys

SQL = "select 7 as n, 1.5 as share, null as gap, true as seen, '=1+1' as text, 'nan'::double as x"


def test_formats(criteo_data, gdfm):
    assert gdfm("query", criteo_data, SQL)[1].splitlines() == [
        "n  share   gap  seen  text    x",
        "-  -----  ----  ----  ----  ---",
        "7    1.5  null  true  =1+1  nan",
    ]
    assert gdfm("query", criteo_data, SQL, "--format", "csv")[1].splitlines() == [
        "n,share,gap,seen,text,x",
        "7,1.5,,true,'=1+1,nan",
    ]
    assert json.loads(gdfm("query", criteo_data, SQL, "--format", "json")[1]) == [
        {"n": 7, "share": 1.5, "gap": None, "seen": True, "text": "=1+1", "x": None}
    ]
    assert json.loads(gdfm("query", criteo_data, "from quarantine", "--format", "json")[1]) == []


def test_only_the_table_is_cut_short_and_it_says_so(criteo_data, gdfm):
    _, out, error = gdfm("query", criteo_data, "from range(25000)")
    assert len(out.splitlines()) == 1_002
    assert "first 1,000 rows" in error
    assert gdfm("query", criteo_data, "from range(25000)", "--format=csv")[1].count("\n") == 25_001


def test_mistakes_get_a_message(criteo_data, tmp_path, gdfm):
    status, _, error = gdfm("query", criteo_data, "from click")
    assert status == 1
    assert "clicks, snapshots, counts, delays, orders, loads, quarantine" in error
    assert "not a prepared dataset" in gdfm("query", tmp_path, "select 1")[2]


def test_a_query_loads_no_heavy_library(criteo_data):
    script = (
        "import sys; from gdfm.pipelines.cli import main; main(['query', sys.argv[1], 'select 1']);"
        "print({'torch', 'prefect', 'great_expectations'} & set(sys.modules))"
    )
    out = subprocess.check_output([sys.executable, "-c", script, criteo_data], text=True)
    assert out.splitlines()[-2:] == ["1", "set()"]
