"""Run pickled (sql, format) requests from stdin on an older chDB, in that wheel's own Python."""

import os
import pickle
import sys
import sysconfig

responses = os.fdopen(os.dup(1), "wb")
requests = os.fdopen(os.dup(0), "rb")
os.dup2(2, 1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an INSERT would read further rows from stdin
sys.path.insert(0, sysconfig.get_path("purelib") + "/chdb")  # the package itself needs pandas
connection = __import__("_chdb").connect("data")
while requests.peek(1):
    sql, output_format = pickle.load(requests)
    try:
        response = connection.query(sql, output_format).bytes()
    except (RuntimeError, UnicodeDecodeError) as error:
        response = str(error)
    pickle.dump(response, responses)
    responses.flush()
