BEGIN TRANSACTION;
CREATE TABLE outcomes (
        image TEXT, version TEXT, setting INTEGER, row TEXT, overlaps TEXT,
        PRIMARY KEY (image, version, setting)
    );
INSERT INTO "outcomes" VALUES('a.png','e216e03edf5b9d201298a1107984714c8b3fb99728ee7937afd6b8dc6ddea7aa',0,'{"image": "a.png", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": true, "changed": 0.8258928571428571, "fooled_after_defence": true, "changed_after_defence": 0.7540922619047619, "linf": 2, "pixels_changed": 7575, "gradient_calls": 6, "queries": 0, "seconds": 0.7559289559997069}','{}');
INSERT INTO "outcomes" VALUES('b.png','1fcfb2b975be30a9f11c3ff41de313ceb2796c31d1cd640b533b418df08258af',0,'{"image": "b.png", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": true, "changed": 0.8111359126984127, "fooled_after_defence": true, "changed_after_defence": 0.6385168650793651, "linf": 2, "pixels_changed": 7572, "gradient_calls": 6, "queries": 0, "seconds": 0.3495519170003263}','{}');
CREATE TABLE plan (identity TEXT);
INSERT INTO "plan" VALUES('["IMAGE_DIRECTORY", "c765eed7bfadef6a5948f69b98c75d17", [{"model": "camvid-mobile", "method": "bim", "against": "noise:8", "epsilon": 5, "alpha": 1.0, "iterations": 2, "loss": "cross-entropy", "random_start": false, "seed": 0}], []]');
COMMIT;
