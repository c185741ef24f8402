BEGIN TRANSACTION;
CREATE TABLE outcomes (
        image TEXT, version TEXT, setting INTEGER, row TEXT, overlaps TEXT,
        PRIMARY KEY (image, version, setting)
    );
INSERT INTO "outcomes" VALUES('a.png','e216e03edf5b9d201298a1107984714c8b3fb99728ee7937afd6b8dc6ddea7aa',0,'{"image": "a.png", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": true, "changed": 0.8286210317460317, "linf": 2, "pixels_changed": 7511, "gradient_calls": 2, "queries": 0, "seconds": 0.30100018799998907}','{}');
INSERT INTO "outcomes" VALUES('b.png','1fcfb2b975be30a9f11c3ff41de313ceb2796c31d1cd640b533b418df08258af',0,'{"image": "b.png", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": true, "changed": 0.8284970238095238, "linf": 2, "pixels_changed": 7523, "gradient_calls": 2, "queries": 0, "seconds": 0.11851975300032791}','{}');
CREATE TABLE plan (identity TEXT);
INSERT INTO "plan" VALUES('["IMAGE_DIRECTORY", "c765eed7bfadef6a5948f69b98c75d17", [{"model": "camvid-mobile", "method": "bim", "epsilon": 5, "alpha": 1.0, "iterations": 2, "loss": "cross-entropy", "random_start": false, "seed": 0}], []]');
COMMIT;
