-- A database as a killed run of 0.3.0 leaves it. Never change this file.
PRAGMA application_id = 1785160058;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL,
    started_at REAL NOT NULL, ended_at REAL NOT NULL, started REAL NOT NULL, ended REAL NOT NULL,
    x REAL NOT NULL, y REAL NOT NULL, members TEXT NOT NULL, initiator INTEGER,
    confidence REAL NOT NULL, target TEXT, caption TEXT NOT NULL, zone TEXT, reason TEXT
);
INSERT INTO "episodes" VALUES(1,'a',1799063999.7,1799064000.0,0.0,0.3,0.5,0.5,'[1, 2]',NULL,0.8,NULL,'2 people are looking at the same spot','shelf',NULL);
CREATE TABLE events (seq INTEGER PRIMARY KEY, message TEXT NOT NULL);
INSERT INTO "events" VALUES(1,'{"type":"source","seq":1,"source":"a","state":"online","reason":null}');
INSERT INTO "events" VALUES(2,'{"type":"episode","phase":"start","seq":2,"id":1,"source":"a","time":0.3,"captured_at":1799064000.0,"started":0.0,"point":[0.5,0.5],"members":[1,2],"initiator":null,"confidence":0.8,"target":null,"caption":"2 people are looking at the same spot","reason":null,"zone":"shelf","point_3d":null,"box":null,"mask":null}');
CREATE TABLE series (name TEXT NOT NULL, last_episode INTEGER NOT NULL, last_cue INTEGER NOT NULL);
INSERT INTO "series" VALUES('a4f9327fa99e47adabd424862e55ee84',1,0);
CREATE TABLE snapshots (episode INTEGER PRIMARY KEY, expires_at REAL NOT NULL, jpeg BLOB NOT NULL);
CREATE TABLE under_way (
    type TEXT, key TEXT, source TEXT NOT NULL, message TEXT NOT NULL, time REAL, captured_at REAL,
    PRIMARY KEY (type, key)
);
INSERT INTO "under_way" VALUES('source','a','a','{"type":"source","seq":1,"source":"a","state":"online","reason":null}',60.3,1799064060.0);
INSERT INTO "under_way" VALUES('episode','1','a','{"type":"episode","phase":"start","seq":2,"id":1,"source":"a","time":0.3,"captured_at":1799064000.0,"started":0.0,"point":[0.5,0.5],"members":[1,2],"initiator":null,"confidence":0.8,"target":null,"caption":"2 people are looking at the same spot","reason":null,"zone":"shelf","point_3d":null,"box":null,"mask":null}',60.3,1799064060.0);
CREATE INDEX episodes_by_time ON episodes (started_at);
CREATE INDEX episodes_by_source ON episodes (source, started_at);
CREATE INDEX snapshots_by_expiry ON snapshots (expires_at);
COMMIT;
