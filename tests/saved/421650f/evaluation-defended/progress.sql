BEGIN TRANSACTION;
CREATE TABLE outcomes (
        image TEXT, version TEXT, setting INTEGER, row TEXT, overlaps TEXT,
        PRIMARY KEY (image, version, setting)
    );
INSERT INTO "outcomes" VALUES('a.png','e216e03edf5b9d201298a1107984714c8b3fb99728ee7937afd6b8dc6ddea7aa',0,'{"image": "a.png", "model": "camvid-mobile", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": true, "changed": 0.8258928571428571, "fooled_after_defence": true, "changed_after_defence": 0.7666170634920635, "fooled_rate_after_defence": 1.0, "linf": 2, "l2": 264.31231526359113, "pixels_changed": 7575, "gradient_calls": 6, "queries": 0, "seconds": 1.4147504520001348, "code_version": null}','{}');
INSERT INTO "outcomes" VALUES('b.png','1fcfb2b975be30a9f11c3ff41de313ceb2796c31d1cd640b533b418df08258af',0,'{"image": "b.png", "model": "camvid-mobile", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": true, "changed": 0.8111359126984127, "fooled_after_defence": true, "changed_after_defence": 0.7162450396825397, "fooled_rate_after_defence": 1.0, "linf": 2, "l2": 265.1659857523208, "pixels_changed": 7572, "gradient_calls": 6, "queries": 0, "seconds": 0.38023076800004674, "code_version": null}','{}');
CREATE TABLE plan (identity TEXT);
INSERT INTO "plan" VALUES('["IMAGE_DIRECTORY", "c765eed7bfadef6a5948f69b98c75d17", [{"model": "camvid-mobile", "method": "bim", "against": "noise:8", "epsilon": 5, "alpha": 1.0, "iterations": 2, "loss": "cross-entropy", "random_start": false, "seed": 0}], []]');
CREATE TABLE written (name TEXT PRIMARY KEY, digest TEXT);
INSERT INTO "written" VALUES('summary.csv','869be8d0a21fe24fbc0a56aa40c47b0794b3d3814871d0c42a6ab658528ef158');
INSERT INTO "written" VALUES('plots.png','966955e6131e5cdcdf90d634057cc0bb0f3d67c03676145881a78aae6b00df8a');
COMMIT;
